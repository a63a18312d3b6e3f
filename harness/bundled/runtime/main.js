// The bundled runtime's entry point: node main.js COMPOSITION.
// Unlike the stock one it reads no .env file, and listens only once boot is complete.
import { boot, installFailLoud, loadOverlayPatches } from '@deepseek-ai/dsh-app-boot';
import { readComposition } from './composition.js';
import * as plugin from './plugin.js';

const NAME = 'troupe-runtime';

const composition = process.argv[2];
installFailLoud(NAME);

const { disabled, tools } = readComposition(loadOverlayPatches(NAME, composition));
const persistence = { id: 'troupe-persistence', name: import.meta.resolve('./persistence.js') };
// A user's composition lies outside the installation, so Troupe's own rows and the pinned packages resolve from here.
const ctx = await boot(NAME, composition, [...disabled, { insert: [persistence] }], undefined, import.meta.url);

// A row inside a group or an included file cannot be disabled from here.
if (['shell', 'fs', 'subprocess'].some((service) => ctx.get(service))) {
  throw new Error(`${NAME}: the composition runs commands or opens files itself, outside the host's sandbox`);
}
if (process.stdin.listenerCount('data') > 0) {
  throw new Error(`${NAME}: the composition starts a server of its own, which would run every prompt twice`);
}

/** @type {Promise<never> | undefined} */
let exiting;
function exit() {
  // Stop the server first: it must accept no more requests, and closing its sessions needs the other plugins.
  process.stdin.pause();
  exiting ??= (async () => {
    await server.dispose();
    await ctx.fiber.dispose();
    process.exit(0);
  })();
}

const server = ctx.plugin(plugin, { tools, exit });
await server;
process.stdin.on('end', exit);
process.stdout.on('error', exit); // the host was killed
process.on('SIGTERM', exit);
