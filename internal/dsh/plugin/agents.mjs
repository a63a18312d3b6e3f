// Binds a run's settings to its root and subagents. The hooks are global and look the run up, so no agent is without them.
import { rootOf, rootOfSubagent } from './runs.mjs';

const ANSWER_TOOL = 'submit_answer';
const ANSWER_RETRIES = 3;

/** Sends the default provider's calls to the gateway, which may hold one for long, with their run's token as the key. @param {Plugin} plugin */
export function useGateway({ ctx, api }) {
  const token = () => rootOf(ctx.agents.currentInitiator())?.run?.token ?? 'no-run';
  const config = api.interpolate(ctx, [...ctx.loader.entries()].find(({ options }) => options.id === 'llm-deepseek')?.options.config ?? {});
  if (config.baseURL) throw new Error("a patch sets llm-deepseek's baseURL, but its calls go to the Endpoint");
  const options = api.resolveAdapterOptions({ ...config, baseURL: process.env.DEEPSEEK_BASE_URL, streamIdleTimeoutMs: 2 ** 31 - 1 });
  api.registerDeepSeekProvider(ctx, 'deepseek-official', { options: () => options, resolveAuth: async () => ({ headers: { 'x-api-key': token() } }) });
  ctx.provide('credentials', { resolve: async (name) => (name === 'DEEPSEEK_API_KEY' ? { value: token() } : ctx.root.get('credentials')?.resolve(name)) });
}

/** Refuses what dsh would ignore, or would fail on only once it has taken the prompt. @type {(plugin: Plugin, settings: Run, call: Params, hasImages: boolean) => Promise<void>} */
export async function checkSettings({ ctx, confinement }, { agent, sandbox }, call, hasImages) {
  const refuse = (/** @type {string} */ message) => Promise.reject(Object.assign(new Error(message), { name: 'Unsupported' }));
  const missing = agent?.builtin.find((name) => !ctx.tools.get(name) || !confinement.offers(sandbox, name));
  if (missing) await refuse(`this profile of dsh lacks the tool "${missing}"`);
  if (agent) await ctx.llm.resolveCallConfig(call).catch((/** @type {Error} */ error) => refuse(error.message));
  if (hasImages && !(await ctx.llm.resolveModelInfo(call.provider, call.model)).inputModalities?.includes('image')) await refuse(`dsh sends ${call.model} no images`);
}

/** Returns a call with its arguments as the model wrote them, since parsing rounds large integers. @param {Call} call */
function rawCall({ agent, callId, name, arguments: parsed }) {
  const logged = agent.session.snapshotEvents().findLast(({ type, data }) => type === 'tool/call' && data.callId === callId);
  return { sessionId: agent.id, callId, name, toolName: name, arguments: logged?.data.arguments ?? JSON.stringify(parsed) };
}

/** Registers the tools that the host runs, and returns what removes them. @type {(plugin: Plugin, agent: Agent, run: Run) => () => void} */
export function registerTools({ host }, agent, run) {
  const output = { schema: { type: 'string' }, render: (/** @type {unknown} */ _, /** @type {string} */ text) => [{ type: 'text', text }] };
  /** @type {(args: unknown, call: Call) => Promise<string>} */
  const execute = (_, call) => host.request('caller/tool', rawCall(call), call.signal);
  /** @type {typeof execute} */
  const answer = (_, call) => checkAnswer(host, run, rawCall(call)).finally(() => run.answered && call.concludeTurn());
  const tools = (run.tools ?? []).filter(({ name }) => name !== ANSWER_TOOL || !rootOfSubagent.has(agent));
  const disposers = tools.map((tool) => agent.ctx.tools.register({ description: '', ...tool, output, execute: tool.name === ANSWER_TOOL ? answer : execute }));
  return () => disposers.forEach((dispose) => dispose());
}

/** @type {(host: Host, run: Run, call: { sessionId: string, name: string, arguments: string }) => Promise<string>} */
const checkAnswer = (host, run, call) => host.request('caller/answer', call).then(
  (result) => Object.assign(run, { answered: true }) && result,
  (error) => Object.assign(run, { faults: run.faults + 1, fault: error.message }) && Promise.reject(error));

/** Returns the prompt for a typed answer that is still missing. Models often write it as their reply. @type {(plugin: Plugin, agent: Agent, run: Run) => Promise<unknown>} */
export async function askForAnswer({ api, host }, { id, session }, run) {
  if (!run.answer || run.answered) return undefined;
  const reply = session.deriveMessages().at(-1)?.content.map((block) => (block.type === 'text' ? block.text : '')).join('') ?? '';
  await checkAnswer(host, run, { sessionId: id, name: '', arguments: reply.trim().replace(/^```\w*\n([^]*)```$/, '$1').trim() }).catch(() => {});
  const text = `You have not given your answer. Call ${ANSWER_TOOL} with it now.`;
  return run.answered ? undefined : api.createUserMessage({ content: [{ type: 'text', text }], source: { kind: 'troupe' } });
}

/** @param {Plugin} plugin */
export function bindAgents(plugin) {
  const { ctx, api, host, confinement } = plugin;
  /** A command that takes long becomes a job, so bash needs the tools for jobs. @type {(run: Run, name: string) => boolean} */
  const offers = ({ tools, agent, sandbox }, name) => tools?.some((tool) => tool.name === name)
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
    if (run.faults > ANSWER_RETRIES) throw new api.LlmError(run.fault, 'INVALID_ANSWER');
    if (++run.steps > run.maxSteps) throw new api.LlmError(`the run has made its ${run.maxSteps} model calls`, 'MAX_STEPS');
    if (!rootOfSubagent.has(agent)) run.answered = false; // the answer must take steering and subagents' outcomes into account
    const config = await next();
    return run.agent ? { provider: config.provider, ...run.agent.call } : config;
  }, { prepend: true });

  ctx.on('tools/pre-execute', async (call, next) => {
    const run = rootOf(call.agent)?.run;
    if (!run || !offers(run, call.name) || !ctx.tools.get(call.name, call.agent)) return { kind: 'deny', reason: `unknown tool "${call.name}"` };
    if (run.answered && !rootOfSubagent.has(call.agent)) return { kind: 'deny', reason: 'the answer has been given' };
    const decision = await next();
    if (!run.approvals || call.name === ANSWER_TOOL || (decision.kind !== 'allow' && decision.kind !== 'ask')) return decision;
    const { outcome } = await host.request('approval/request', { ...rawCall(call), reason: decision.reason }, call.signal);
    return outcome === 'allowed-once' ? { kind: 'allow' } : { kind: 'deny', reason: 'the user did not approve this call' };
  }, { prepend: true });
  ctx.on('approval/request', async () => 'rejected', { prepend: true }); // what dsh itself asks for is a wider sandbox
}
