// Binds a run's settings to its root and subagents. The hooks are global and look the run up, so no agent is without them.
import { rootOf, rootOfSubagent } from './runs.mjs';

const ANSWER_TOOL = 'submit_answer';

/** Sends the default provider's calls to the gateway, which may hold one for long, with their run's token as the key. @param {Plugin} plugin */
export function useGateway({ ctx, api }) {
  const token = () => rootOf(ctx.agents.currentInitiator())?.run?.token ?? 'no-run';
  const config = api.interpolate(ctx, [...ctx.loader.entries()].find(({ options }) => options.id === 'llm-deepseek')?.options.config ?? {});
  if (config.baseURL) throw new Error("a patch sets llm-deepseek's baseURL, but its calls go to the Endpoint");
  const options = api.resolveAdapterOptions({ ...config, baseURL: process.env.DEEPSEEK_BASE_URL, streamIdleTimeoutMs: 2 ** 31 - 1 });
  api.registerDeepSeekProvider(ctx, 'deepseek-official', { options: () => options, resolveAuth: async () => ({ headers: { 'x-api-key': token() } }) });
  ctx.provide('credentials', { resolve: async (name) => (name === 'DEEPSEEK_API_KEY' ? { value: token() } : ctx.root.get('credentials')?.resolve(name)) });
}

/** Stores a prompt's images, and refuses what dsh would ignore, or would fail on only once it has taken the prompt.
 * @type {(plugin: Plugin, blocks: Params[], settings: Run, call: Params) => Promise<object[]>} */
export async function admit({ ctx, api, confinement }, blocks, { agent, sandbox }, call) {
  const refuse = (/** @type {string} */ message, name = 'RefusedFeature') => Promise.reject(Object.assign(new Error(message), { name }));
  const missing = agent?.builtin.find((name) => !ctx.tools.get(name) || !confinement.offers(sandbox, name));
  if (missing) await refuse(`this profile of dsh lacks the tool "${missing}"`);
  if (agent) await ctx.llm.resolveCallConfig(call).catch((error) => refuse(error.message));
  const images = blocks.filter(({ type }) => type === 'image').map(({ data, mimeType }) => ({ data, mediaType: mimeType }));
  if (images.length === 0) return blocks;
  if (!(await ctx.llm.resolveModelInfo(call.provider, call.model)).inputModalities?.includes('image')) await refuse(`dsh sends ${call.model} no images`);
  const stored = await api.admitEncodedImages(ctx.get('attachments'), images).catch((/** @type {Error} */ error) => refuse(error.message, 'RefusedInput'));
  return blocks.map((block) => (block.type === 'image' ? { type: 'image', attachment: stored.shift() } : block));
}

/** Returns a call with its arguments as the model wrote them, since parsing rounds large integers. @param {ToolCall} call */
function rawCall({ agent, callId, name, arguments: parsed }) {
  const logged = agent.session.snapshotEvents().findLast(({ type, data }) => type === 'tool/call' && data.callId === callId);
  return { sessionId: agent.id, callId, name, toolName: name, arguments: logged?.data.arguments ?? JSON.stringify(parsed) };
}

/** Registers the tools that the host runs, and returns what removes them. @type {(plugin: Plugin, agent: Agent, run: Run) => () => void} */
export function registerTools({ host }, agent, run) {
  const output = { schema: { type: 'string' }, render: (/** @type {unknown} */ _, /** @type {string} */ text) => [{ type: 'text', text }] };
  const tools = run.tools.filter(({ name }) => name !== ANSWER_TOOL || !rootOfSubagent.has(agent));
  const disposers = tools.map(({ method, ...tool }) => agent.ctx.tools.register({ ...tool, output, async execute(_, call) {
    const result = await host.request(method, rawCall(call), call.signal);
    if (tool.name !== ANSWER_TOOL) return result;
    if (!(run.verdict = result).accepted) throw new Error(result.reply);
    call.concludeTurn();
    return result.reply;
  } }));
  return () => disposers.forEach((dispose) => dispose());
}

/** @param {Plugin} plugin */
export function bindAgents(plugin) {
  const { ctx, api, host, confinement } = plugin;
  /** A command that takes long becomes a job, so bash needs the tools for jobs. @type {(run: Run, name: string) => boolean} */
  const offers = ({ tools, agent, sandbox }, name) => tools.some((tool) => tool.name === name)
    || (confinement.offers(sandbox, name) && (!agent || agent.builtin.includes(name.startsWith('job_') ? 'bash' : name)));

  ctx.on('agent/created', ({ agent }) => {
    const root = rootOf(ctx.agents.get(agent.session.header.parentSession));
    if (!root) return;
    rootOfSubagent.set(agent, root);
    root.subagents.add(agent.id);
    if (root.run) registerTools(plugin, agent, root.run);
  }, { prepend: true });

  ctx.on('system-prompt/assemble', async (_, { agent }, next) => {
    const [run, assembly] = [rootOf(agent)?.run, await next()];
    if (!run) return assembly;
    const tools = assembly.tools.filter(({ name }) => offers(run, name));
    const isAbout = (/** @type {Named[]} */ some, /** @type {Named} */ section) => some.some(({ name }) => section.name === `tool:${name}`);
    const sections = assembly.sections.filter((section) => isAbout(tools, section) || (!run.agent && !isAbout(assembly.tools, section)));
    if (!run.agent) return { ...assembly, tools, sections };
    return { ...assembly, tools, sections: [{ name: 'troupe', text: run.agent.instructions, interpolate: false }, ...sections], contexts: [] };
  }, { prepend: true });

  ctx.on('agent/pre-step', async ({ agent, step, messages }, next) => {
    const run = rootOf(agent)?.run;
    if (!run) return { kind: 'reject' };
    // dsh fails a turn in which any reply reached the cap on tokens, so what comes after such a reply gets a new turn.
    const last = agent.session.snapshotEvents().findLast(({ type }) => type === 'assistant/message');
    if (step > 1 && last?.data.stream.at(-1)?.chunk?.reason?.kind === 'max-tokens') {
      agent.inbox.splice('next-step', 0, 0, messages);
      return { kind: 'enter', messages: [] };
    }
    const decision = await next();
    if (!run.agent || decision.kind !== 'enter') return decision;
    const isWanted = (/** @type {string} */ kind) => !kind.startsWith('skill-') && (kind !== 'agent-instructions' || run.agent?.agentsMd);
    // A new series replaces the last agent's instructions, where dsh would add to them.
    return { ...decision, messages: decision.messages.filter(({ source }) => isWanted(source.kind)), startsRequestSeries: step === 1 };
  }, { prepend: true });

  ctx.on('agent/request', async ({ agent }, next) => {
    const run = rootOf(agent)?.run;
    if (!run) throw new api.LlmError('the run has ended', 'ABORTED');
    if (run.verdict?.failure) throw new api.LlmError(run.verdict.failure, 'INVALID_ANSWER');
    if (++run.steps > run.maxSteps) throw new api.LlmError(`the run has made its ${run.maxSteps} model calls`, 'MAX_STEPS');
    if (!rootOfSubagent.has(agent)) run.verdict = undefined; // the answer must take steering and subagents' outcomes into account
    const config = await next();
    return run.agent ? { provider: config.provider, ...run.agent.call } : config;
  }, { prepend: true });

  ctx.on('tools/pre-execute', async (call, next) => {
    const run = rootOf(call.agent)?.run;
    if (!run || !offers(run, call.name) || !ctx.tools.get(call.name, call.agent)) return { kind: 'deny', reason: `unknown tool "${call.name}"` };
    if (run.verdict?.accepted && !rootOfSubagent.has(call.agent)) return { kind: 'deny', reason: 'the answer has been given' };
    const decision = await next();
    if (!run.approvals || call.name === ANSWER_TOOL || (decision.kind !== 'allow' && decision.kind !== 'ask')) return decision;
    const { outcome } = await host.request('approval/request', { ...rawCall(call), reason: decision.reason }, call.signal);
    return outcome === 'allowed-once' ? { kind: 'allow' } : { kind: 'deny', reason: 'the user did not approve this call' };
  }, { prepend: true });
  ctx.on('approval/request', async () => 'rejected', { prepend: true }); // what dsh itself asks for is a wider sandbox
}
