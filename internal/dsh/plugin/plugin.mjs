// Troupe's plugin for dsh. It serves the protocol in place of the stock server, which still makes the notifications.
import { bindAgents, useGateway } from './agents.mjs';
import { confine } from './confine.mjs';
import { withDeltas } from './deltas.mjs';
import { rootOf } from './runs.mjs';
import { serveSessions } from './sessions.mjs';
import { refusalOf, serveStore } from './store.mjs';

/** The exports that the plugin uses, by package. */
const API = {
  'cordis-plugin-loader': ['interpolate'],
  'dsh-attachment': ['admitEncodedImages'],
  'dsh-llm': ['LlmError', 'createUserMessage'],
  'dsh-llm-deepseek': ['registerDeepSeekProvider', 'resolveAdapterOptions'],
  'dsh-sdk-jsonrpc-server': ['HarnessSdkJsonRpcServer'],
  'dsh-session': ['appendPluginRecord', 'buildForkSeed'],
};

/** @param {Context} ctx */
export async function apply(ctx) {
  const { JsonRpcLineTransport } = await ctx.loader.import('@deepseek-ai/dsh-sdk-protocol');
  /** @type {Host} */
  const host = new JsonRpcLineTransport(process.stdin, process.stdout);
  const ready = setUp(ctx, host);
  /** @type {Map<string, Promise<unknown>>} The last request in each session's queue. */
  const queues = new Map();
  host.onRequest(async (method, params) => {
    const serve = async () => (await (await ready)[method](params)) ?? {};
    const result = (queues.get(params.sessionId) ?? Promise.resolve()).then(serve, serve).catch(refusalOf);
    if (params.sessionId) queues.set(params.sessionId, result);
    return result.finally(() => queues.get(params.sessionId) === result && queues.delete(params.sessionId));
  });
  await ready.catch(() => {}); // dsh would only print the error, so the handshake reports it
  host.start();
}

/** @type {(ctx: Context, host: Host) => Promise<Methods>} */
async function setUp(ctx, host) {
  /** @type {Api} */
  const api = {};
  for (const [name, exports] of Object.entries(API)) {
    const module = await ctx.loader.import(`@deepseek-ai/${name}`);
    for (const key of exports) if (!(api[key] = module[key])) throw new Error(`${name} has no ${key}`);
  }
  const plugin = { ctx, api, host, confinement: await confine(ctx, (agent) => rootOf(agent)?.sandbox) };
  const stock = new api.HarnessSdkJsonRpcServer(ctx, withDeltas(ctx, host));
  useGateway(plugin);
  bindAgents(plugin);
  /** @type {Methods} */
  const methods = {
    async initialize(params) {
      await ctx.loader.await();
      Object.assign(methods, serveSessions(plugin, params), serveStore(plugin));
      const can = ['resume', 'cancel', 'close', 'flush', 'approvals', 'questions', 'workingDir', 'plugin'];
      return { ...(await stock.initialize(params)), sessionCapabilities: Object.fromEntries(can.map((name) => [name, true])) };
    },
    shutdown: async () => void setImmediate(() => host.flush().then(() => ctx.root.fiber.dispose()).finally(() => process.exit(0))),
  };
  return methods;
}
