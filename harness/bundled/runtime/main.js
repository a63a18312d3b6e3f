// The bundled runtime's entry point: node main.js COMPOSITION LOG_FOLDER.
// Unlike the stock one it reads no .env file, and listens only once boot is complete.
import { boot, installFailLoud, loadOverlayPatches } from '@deepseek-ai/dsh-app-boot';
import * as plugin from './plugin.js';

const NAME = 'troupe-runtime';
const MODEL_ADAPTER = '@deepseek-ai/dsh-llm-deepseek';
/** Troupe has its own of these, so any that the composition names are disabled. */
const REPLACED = [MODEL_ADAPTER, '@deepseek-ai/dsh-sdk-jsonrpc-server', '@deepseek-ai/dsh-session-persistence-jsonl'];

const [composition, root] = process.argv.slice(2);
installFailLoud(NAME);

const replaced = loadOverlayPatches(NAME, composition).filter((row) => REPLACED.includes(String(row.name)));
// Ignoring a baseURL there would send the prompts to another server than the user chose.
if (replaced.some((row) => row.name === MODEL_ADAPTER && Object.keys(row.config ?? {}).length > 0)) {
  throw new Error(`${NAME}: the composition configures ${MODEL_ADAPTER}, but the host makes the model calls: move its settings to harness.Config`);
}
const logs = { id: 'troupe-logs', name: import.meta.resolve('./logs.js'), config: { root, compression: 'none' } };
// A user's composition lies outside the installation, so Troupe's own rows and the pinned packages resolve from here.
const ctx = await boot(NAME, composition, [...replaced.map(({ id }) => ({ id, disabled: true })), { insert: [logs] }], undefined, import.meta.url);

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
