// Binds a run's model, instructions, limits and tools to its root and subagents.
// The hooks are global and look the run up, so that no agent is without them.
import { api, ctx, request } from './dsh.mjs';
import { lastEvent, rootOf, rootOfSubagent, roots } from './runs.mjs';

const FIRST = { prepend: true };
/** @type {(run: Run, tool: string) => boolean} */
const offers = ({ agent, withheld }, tool) => !withheld.includes(tool) && (!agent || agent.offered.includes(tool));
/** @type {(section: Named, tools: Named[]) => boolean} */
const isAbout = (section, tools) => tools.some(({ name }) => section.name === `tool:${name}`);

/** Sends the default provider's calls to the gateway, with their run's token as the key. */
export function useGateway() {
  const token = () => rootOf(ctx.agents.currentInitiator())?.run?.token ?? 'no-run';
  const row = [...ctx.loader.entries()].find(({ options }) => options.id === 'llm-deepseek');
  const config = api.interpolate(ctx, row?.options.config ?? {});
  if (config.baseURL) throw new Error("a patch sets llm-deepseek's baseURL, but its calls go to the Endpoint");
  const streamIdleTimeoutMs = 2 ** 31 - 1; // the gateway may hold a call for long, and has its own timeout
  const options = api.resolveAdapterOptions({ ...config, baseURL: process.env.DEEPSEEK_BASE_URL, streamIdleTimeoutMs });
  const resolveAuth = async () => ({ headers: { 'x-api-key': token() } });
  api.registerDeepSeekProvider(ctx, 'deepseek-official', { options: () => options, resolveAuth });
  ctx.provide('credentials', {
    resolve: async (id) => (id === 'DEEPSEEK_API_KEY' ? { value: token() } : ctx.root.get('credentials')?.resolve(id)),
  });
}

export function bindAgents() {
  ctx.on('agent/created', ({ agent }) => {
    const root = rootOf(ctx.agents.get(agent.session.header.parentSession));
    if (!root) return;
    rootOfSubagent.set(agent, root);
    root.subagents.add(agent.id);
    if (root.run) registerTools(agent, root.run);
  }, FIRST);

  ctx.on('system-prompt/assemble', async (_, { agent }, next) => {
    const run = rootOf(agent)?.run;
    const all = await next();
    if (!run) return all;
    const tools = all.tools.filter(({ name }) => offers(run, name));
    const withheld = all.tools.filter((tool) => !tools.includes(tool));
    if (!run.agent) return { ...all, tools, sections: all.sections.filter((section) => !isAbout(section, withheld)) };
    const instructions = { name: 'troupe', text: run.agent.instructions, interpolate: false };
    const aboutTools = all.sections.filter((section) => isAbout(section, tools));
    return { ...all, tools, sections: [instructions, ...aboutTools], contexts: [] };
  }, FIRST);

  ctx.on('agent/pre-step', async ({ agent, step, messages }, next) => {
    const run = rootOf(agent)?.run;
    if (!run) return { kind: 'reject' };
    // dsh fails a turn in which any reply reached the cap on tokens, so what comes after such a reply gets a new turn.
    if (step > 1 && lastEvent(agent, 'assistant/message')?.stream.at(-1)?.chunk?.reason?.kind === 'max-tokens') {
      agent.inbox.splice('next-step', 0, 0, messages);
      return { kind: 'enter', messages: [] };
    }
    const decision = await next();
    if (!run.agent || decision.kind !== 'enter') return decision;
    const wanted = decision.messages.filter(({ source }) => !run.unwanted.some((kind) => source.kind.startsWith(kind)));
    // A new series replaces the last agent's instructions, where dsh would add to them.
    return { ...decision, messages: wanted, startsRequestSeries: step === 1 };
  }, FIRST);

  ctx.on('agent/request', async ({ agent }, next) => {
    const run = rootOf(agent)?.run;
    if (!run) throw new api.LlmError('the run has ended', 'ABORTED');
    if (run.verdict?.failure) throw new api.LlmError(run.verdict.failure, 'INVALID_ANSWER');
    if (--run.stepsLeft < 0) throw new api.LlmError('the run has made all its model calls', 'MAX_STEPS');
    if (roots.has(agent.id)) run.verdict = undefined; // the answer must take steering and subagents into account
    const config = await next();
    return run.agent ? { ...run.call, provider: config.provider } : config;
  }, FIRST);

  ctx.on('tools/pre-execute', async (call, next) => {
    const run = rootOf(call.agent)?.run;
    const isKnown = run && offers(run, call.name) && ctx.tools.get(call.name, call.agent);
    if (!isKnown) return { kind: 'deny', reason: `unknown tool "${call.name}"` };
    if (run.verdict?.accepted && roots.has(call.agent.id)) return { kind: 'deny', reason: 'the answer has been given' };
    if (/^(bash|workflow|write|edit)$/.test(call.name)) await request('tool/prepare', describe(call), call.signal);
    const decision = await next();
    if (!run.approvals || call.name === run.answer || !['allow', 'ask'].includes(decision.kind)) return decision;
    const { outcome } = await request('approval/request', { ...describe(call), reason: decision.reason }, call.signal);
    if (outcome !== 'allowed-once') return { kind: 'deny', reason: 'the user did not approve this call' };
    return { kind: 'allow' };
  }, FIRST);
  ctx.on('approval/request', async () => 'rejected', FIRST); // dsh itself asks only for a wider sandbox
}

/** Describes a call, with its arguments as written, since parsing rounds large integers. @param {ToolCall} call */
function describe({ agent, callId, name, arguments: parsed }) {
  const events = agent.session.snapshotEvents();
  const written = events.findLast(({ type, data }) => type === 'tool/call' && data.callId === callId)?.data.arguments;
  return { sessionId: agent.id, callId, name, toolName: name, arguments: written ?? JSON.stringify(parsed) };
}

/** Stores the images among blocks, and returns the blocks with references to them. @type {StoreImages} */
export async function storeImages(blocks, { provider, model }) {
  const images = blocks.flatMap(({ type, data, mimeType }) => (type === 'image' ? { data, mediaType: mimeType } : []));
  if (images.length === 0) return blocks;
  const { inputModalities } = await ctx.llm.resolveModelInfo(provider, model);
  if (!inputModalities?.includes('image')) throw new api.LlmError(`dsh sends ${model} no images`, 'UNSUPPORTED');
  const stored = await api.admitEncodedImages(ctx.get('attachments'), images);
  return blocks.map((block) => (block.type === 'image' ? { type: 'image', attachment: stored.shift() } : block));
}

/** Returns the blocks of a result with images. The call has had its effect, so it must not fail. @type {ShowResult} */
async function showResult({ text, images }, run) {
  /** @param {Error} error */
  const note = (error) => [{ type: 'text', text: `[The result's images are left out: ${error.message}]` }];
  return [...(text ? [{ type: 'text', text }] : []), ...await storeImages(images, run.call).catch(note)];
}

/** Registers the host's tools, and returns what removes them. @type {(agent: Agent, run: Run) => () => void} */
export function registerTools(agent, run) {
  const tools = run.tools.filter(({ name }) => name !== run.answer || roots.has(agent.id));
  const removers = tools.map(({ method, parallel, ...tool }) => agent.ctx.tools.register({
    ...tool,
    isConcurrencySafe: () => parallel,
    output: { schema: {}, render: (_, value) => (typeof value === 'string' ? [{ type: 'text', text: value }] : value) },
    async execute(_, call) {
      const result = await request(method, describe(call), call.signal);
      if (tool.name !== run.answer) return result.images ? showResult(result, run) : result;
      run.verdict = result;
      if (!result.accepted) throw new Error(result.reply);
      call.concludeTurn();
      return result.reply;
    },
  }));
  return () => removers.forEach((remove) => remove());
}
