// Troupe's plugin for dsh. It serves the protocol in place of the stock server, which still makes the notifications.
import { bindAgents, useGateway } from './agents.mjs';
import { confine } from './confine.mjs';
import { connect, withDeltas } from './host.mjs';
import { rootOf } from './runs.mjs';
import { serveSessions } from './sessions.mjs';
import { logsOf, serveStore } from './store.mjs';
import { bindTools } from './tools.mjs';

/** All that these files import from dsh, by package. */
const IMPORTS = {
  'cordis-plugin-loader': ['interpolate'],
  'dsh-attachment': ['admitEncodedImages'],
  'dsh-llm': ['createUserMessage', 'LlmError'],
  'dsh-llm-deepseek': ['registerDeepSeekProvider', 'resolveAdapterOptions'],
  'dsh-sdk-jsonrpc-server': ['HarnessSdkJsonRpcServer'],
  'dsh-session': ['appendPluginRecord', 'buildForkSeed'],
};
const SERVICES = ['agents', 'llm', 'sessions', 'systemPrompt', 'tools'];
const CAPABILITIES = ['resume', 'cancel', 'close', 'flush', 'approvals', 'questions', 'workingDir', 'plugin'];

/** @param {Context} ctx */
export async function apply(ctx) {
  const { loader } = ctx; // dsh takes it away when its start fails
  const { JsonRpcLineTransport } = await loader.import('@deepseek-ai/dsh-sdk-protocol');
  /** @type {Promise<Methods> | undefined} */
  let methods;
  const host = connect(JsonRpcLineTransport, async (method, params) => {
    if (method === 'initialize') await loader.await();
    if (!methods) throw new Error(`it lacks the services ${SERVICES.filter((name) => !ctx.get(name)).join(', ')}`);
    return (await methods)[method](params);
  });
  ctx.inject(SERVICES, async (inner) => {
    methods = setUp(inner, host);
    await Promise.allSettled([methods]); // dsh would only print a failure, so the handshake reports it
  });
}

/** @type {(ctx: Context) => Promise<Api>} */
async function importApi(ctx) {
  const api = /** @type {Api} */ ({});
  for (const [packageName, names] of Object.entries(IMPORTS)) {
    const exported = await ctx.loader.import(`@deepseek-ai/${packageName}`);
    for (const name of names) {
      if (!exported[name]) throw new Error(`${packageName} does not export ${name}`);
      api[name] = exported[name];
    }
  }
  return api;
}

/** @type {(ctx: Context, host: Host) => Promise<Methods>} */
async function setUp(ctx, host) {
  const api = await importApi(ctx);
  const confinement = await confine(ctx, (agent) => rootOf(agent)?.sandbox);
  const plugin = { ctx, api, host, confinement };
  const stock = new api.HarnessSdkJsonRpcServer(ctx, withDeltas(ctx, host));
  useGateway(plugin);
  bindAgents(plugin);
  bindTools(plugin);
  /** @type {Methods} */
  const methods = {
    async initialize(params) {
      await ctx.loader.await();
      if (!ctx.get('agentLoop') || !logsOf(ctx)) throw new Error('it lacks the agent loop, or the session logs');
      Object.assign(methods, serveSessions(plugin, params), serveStore(plugin));
      const sessionCapabilities = Object.fromEntries(CAPABILITIES.map((name) => [name, true]));
      return { ...(await stock.initialize(params)), sessionCapabilities };
    },
    'plugins/list': async () => ({ names: [...ctx.loader.entries()].map(({ options }) => options.name) }),
    async shutdown() {
      const exit = () => process.stdout.write('', () => process.exit(0));
      setImmediate(() => ctx.root.fiber.dispose().finally(exit)); // after the response
    },
  };
  return methods;
}
