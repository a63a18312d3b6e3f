// Troupe's plugin for dsh. It serves the protocol in place of the stock server, which still makes the notifications.
import { bindAgents, useGateway } from './agents.mjs';
import { confine } from './confine.mjs';
import { api, connect, ctx, load, transport } from './dsh.mjs';
import { roots } from './runs.mjs';
import { logs, sessionMethods, skipOneShots } from './sessions.mjs';

const SERVICES = ['agents', 'llm', 'sessions', 'systemPrompt', 'tools'];

/** @param {Context} outer */
export async function apply(outer) {
  const { loader } = outer; // dsh takes it away when its start fails
  /** @type {Promise<Methods> | undefined} */
  let methods;
  connect(await loader.import('@deepseek-ai/dsh-sdk-protocol'), async (method, params) => {
    if (method === 'initialize') await loader.await();
    if (!methods) throw new Error(`it lacks the services ${SERVICES.filter((name) => !outer.get(name)).join(', ')}`);
    return (await methods)[method](params);
  });
  outer.inject(SERVICES, async (inner) => {
    methods = load(inner).then(setUp).catch((e) => { throw new Error(e.message); }); // LlmError means a bad setting
    await Promise.allSettled([methods]); // dsh would only print a failure, so the handshake reports it
  });
}

/** @returns {Promise<Methods>} */
async function setUp() {
  await confine();
  const stock = new api.HarnessSdkJsonRpcServer(ctx, /** @type {Notifier} */ ({
    notify(method, params) { // a root is idle only when its run ends
      if (params.status !== 'idle' || !roots.has(params.sessionId)) transport.notify(method, params);
    },
  }));
  ctx.on('agent/assistant-stream', ({ agent, frame: { chunk } }) => {
    if (!chunk?.text || !['text-delta', 'reasoning-delta'].includes(chunk.type)) return;
    transport.notify('session.event', { sessionId: agent.id, event: { type: 'assistant/chunk', data: { chunk } } });
  });
  useGateway();
  bindAgents();
  return {
    ...sessionMethods,
    async initialize(params) {
      await ctx.loader.await();
      if (!ctx.get('agentLoop') || !logs()) throw new Error('it lacks the agent loop, or the session logs');
      skipOneShots();
      return { ...(await stock.initialize(params)), sessionCapabilities: { plugin: true } };
    },
    'plugins/list': async () => ({ names: [...ctx.loader.entries()].map(({ options }) => options.name) }),
    async shutdown() {
      const exit = () => process.stdout.write('', () => process.exit(0));
      setImmediate(() => ctx.root.fiber.dispose().finally(exit)); // after the response
    },
  };
}
