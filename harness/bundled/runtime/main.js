// The bundled runtime's entry point: node main.js COMPOSITION.
// Unlike the stock one it reads no .env file, and listens only once boot is complete.
import { enableCompileCache, flushCompileCache } from 'node:module';
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { readComposition } from './composition.js';
import { importEdited } from './internals.js';

// The cache is code, so it lies in the installation, which no agent can write. Node does without it if it cannot either.
enableCompileCache(join(import.meta.dirname, 'compile-cache'));
await importEdited();
const { boot, installFailLoud, loadOverlayPatches } = await import('@deepseek-ai/dsh-app-boot');
const plugin = await import('./plugin.js');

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

flushCompileCache();
// By default garbage may reach three times the live heap. The flag is set only now, since cached code is valid for one set of flags.
setFlagsFromString('--heap-growing-percent=50');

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
