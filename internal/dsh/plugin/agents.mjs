// Binds a run's model, instructions and limits to its root and subagents.
// The hooks are global and look the run up, so that no agent is without them.
import { isRoot, lastEvent, rootOf, rootOfSubagent } from './runs.mjs';
import { offers, registerTools } from './tools.mjs';

/** Sends the default provider's calls to the gateway, with their run's token as the key.
 * @param {Plugin} plugin */
export function useGateway({ ctx, api }) {
  const token = () => rootOf(ctx.agents.currentInitiator())?.run?.token ?? 'no-run';
  const row = [...ctx.loader.entries()].find(({ options }) => options.id === 'llm-deepseek');
  const config = api.interpolate(ctx, row?.options.config ?? {});
  if (config.baseURL) throw new Error("a patch sets llm-deepseek's baseURL, but its calls go to the Endpoint");
  const streamIdleTimeoutMs = 2 ** 31 - 1; // the gateway may hold a call for long, and has its own timeout
  const options = api.resolveAdapterOptions({ ...config, baseURL: process.env.DEEPSEEK_BASE_URL, streamIdleTimeoutMs });
  api.registerDeepSeekProvider(ctx, 'deepseek-official', {
    options: () => options,
    resolveAuth: async () => ({ headers: { 'x-api-key': token() } }),
  });
  ctx.provide('credentials', {
    async resolve(name) {
      return name === 'DEEPSEEK_API_KEY' ? { value: token() } : ctx.root.get('credentials')?.resolve(name);
    },
  });
}

/** Reports whether a section of the system prompt is about one of the tools.
 * @type {(section: Named, tools: Named[]) => boolean} */
const isAbout = (section, tools) => tools.some(({ name }) => section.name === `tool:${name}`);

/** @param {Plugin} plugin */
export function bindAgents(plugin) {
  const { ctx, api } = plugin;
  ctx.on('agent/created', ({ agent }) => {
    const root = rootOf(ctx.agents.get(agent.session.header.parentSession));
    if (!root) return;
    rootOfSubagent.set(agent, root);
    root.subagents.add(agent.id);
    if (root.run) registerTools(plugin, agent, root.run);
  }, { prepend: true });

  ctx.on('system-prompt/assemble', async (_, { agent }, next) => {
    const run = rootOf(agent)?.run;
    const all = await next();
    if (!run) return all;
    const tools = all.tools.filter(({ name }) => offers(plugin, run, name));
    const withheld = all.tools.filter((tool) => !tools.includes(tool));
    if (!run.agent) return { ...all, tools, sections: all.sections.filter((section) => !isAbout(section, withheld)) };
    const instructions = { name: 'troupe', text: run.agent.instructions, interpolate: false };
    const aboutTools = all.sections.filter((section) => isAbout(section, tools));
    return { ...all, tools, sections: [instructions, ...aboutTools], contexts: [] };
  }, { prepend: true });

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
    const wanted = decision.messages
      .filter(({ source }) => !source.kind.startsWith('skill-'))
      .filter(({ source }) => source.kind !== 'agent-instructions' || run.agent?.agentsMd);
    // A new series replaces the last agent's instructions, where dsh would add to them.
    return { ...decision, messages: wanted, startsRequestSeries: step === 1 };
  }, { prepend: true });

  ctx.on('agent/request', async ({ agent }, next) => {
    const run = rootOf(agent)?.run;
    if (!run) throw new api.LlmError('the run has ended', 'ABORTED');
    if (run.verdict?.failure) throw new api.LlmError(run.verdict.failure, 'INVALID_ANSWER');
    if (++run.steps > run.maxSteps) throw new api.LlmError(`the run has made ${run.maxSteps} model calls`, 'MAX_STEPS');
    if (isRoot(agent)) run.verdict = undefined; // the answer must take steering and subagents' outcomes into account
    const config = await next();
    return run.agent ? { provider: config.provider, ...run.agent.call } : config;
  }, { prepend: true });
}
