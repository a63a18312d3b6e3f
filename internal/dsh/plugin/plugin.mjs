// Troupe's plugin for dsh. It serves the protocol in place of the stock server, which still makes the notifications.
import { bindAgents, useGateway } from './agents.mjs';
import { confine } from './confine.mjs';
import { connect, withDeltas } from './host.mjs';
import { rootOf } from './runs.mjs';
import { serveSessions } from './sessions.mjs';
import { logsOf, serveStore } from './store.mjs';

const PACKAGES = ['cordis-plugin-loader', 'dsh-attachment', 'dsh-llm', 'dsh-llm-deepseek', 'dsh-sdk-jsonrpc-server', 'dsh-session'];
const EXPORTS = ['admitEncodedImages', 'appendPluginRecord', 'buildForkSeed', 'createUserMessage', 'interpolate', 'registerDeepSeekProvider'];
const SERVICES = ['agents', 'llm', 'sessions', 'systemPrompt', 'tools'];

/** @param {Context} ctx */
export async function apply(ctx) {
  const { JsonRpcLineTransport } = await ctx.loader.import('@deepseek-ai/dsh-sdk-protocol');
  /** @type {Promise<Methods> | undefined} */
  let ready;
  // dsh only prints why a plugin did not start, so the handshake has to report it.
  const host = connect(JsonRpcLineTransport, async (method, params) => {
    if (method === 'initialize') await ctx.loader.await();
    if (!ready) throw new Error(`it lacks the services ${SERVICES.filter((name) => !ctx.get(name)).join(', ')}`);
    return (await ready)[method](params);
  });
  ctx.inject(SERVICES, (inner) => (ready = setUp(inner, host)).then(() => {}, () => {}));
}

/** @type {(ctx: Context, host: Host) => Promise<Methods>} */
async function setUp(ctx, host) {
  const api = Object.assign({}, ...(await Promise.all(PACKAGES.map((name) => ctx.loader.import(`@deepseek-ai/${name}`)))));
  for (const name of EXPORTS) if (!api[name]) throw new Error(`it does not export ${name}`);
  const plugin = { ctx, api, host, confinement: await confine(ctx, (agent) => rootOf(agent)?.sandbox) };
  const stock = new api.HarnessSdkJsonRpcServer(ctx, withDeltas(ctx, host));
  useGateway(plugin);
  bindAgents(plugin);
  /** @type {Methods} */
  const methods = {
    async initialize(params) {
      await ctx.loader.await();
      if (!ctx.get('agentLoop') || !logsOf(ctx)) throw new Error('it lacks the agent loop, or the session logs');
      Object.assign(methods, serveSessions(plugin, params), serveStore(plugin));
      const can = ['resume', 'cancel', 'close', 'flush', 'approvals', 'questions', 'workingDir', 'plugin'];
      return { ...(await stock.initialize(params)), sessionCapabilities: Object.fromEntries(can.map((name) => [name, true])) };
    },
    shutdown: async () => void setImmediate(() => ctx.root.fiber.dispose().finally(() => process.stdout.write('', () => process.exit(0)))),
  };
  return methods;
}
