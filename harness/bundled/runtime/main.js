// The bundled runtime's entry point: node main.js COMPOSITION LOG_FOLDER.
// Unlike the stock one it reads no .env file, and listens only once boot is complete.
import { boot, installFailLoud, loadOverlayPatches } from '@deepseek-ai/dsh-app-boot';
import * as plugin from './plugin.js';

const NAME = 'troupe-runtime';
const STOCK_SERVER = '@deepseek-ai/dsh-sdk-jsonrpc-server';
const LOGS = '@deepseek-ai/dsh-session-persistence-jsonl';

const [composition, root] = process.argv.slice(2);
installFailLoud(NAME);

// Troupe uses its own server and log store, so any that the composition names are disabled.
const replaced = loadOverlayPatches(NAME, composition)
  .filter((row) => row.name === STOCK_SERVER || row.name === LOGS)
  .map((row) => ({ id: row.id, disabled: true }));
const logs = { id: 'troupe-logs', name: LOGS, config: { root, compression: 'none' } };
const ctx = await boot(NAME, composition, [...replaced, { insert: [logs] }]);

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

const server = ctx.plugin(plugin, { root, exit });
await server;
process.stdin.on('end', exit);
process.stdout.on('error', exit); // the host was killed: the tools must still be stopped
process.on('SIGTERM', exit);
