// Opens, prompts, steers, cancels and closes root sessions.
import { setImmediate } from 'node:timers/promises';
import { clearInbox, follow, roots } from './runs.mjs';
import { RECORD, deleteLog, logsOf, oneShots, recordOf } from './store.mjs';
import { registerTools } from './tools.mjs';

/** @type {(name: 'RefusedFeature' | 'RefusedInput', message: string) => never} */
function refuse(name, message) {
  throw Object.assign(new Error(message), { name });
}

/** Refuses an agent's settings that dsh would ignore, or would fail on only once it has taken the prompt.
 * @type {(plugin: Plugin, run: Run, call: Params) => Promise<void>} */
async function checkAgent({ ctx, confinement }, { agent, sandbox }, call) {
  if (!agent) return;
  const missing = agent.builtin.find((name) => !ctx.tools.get(name) || !confinement.offers(sandbox, name));
  if (missing) refuse('RefusedFeature', `this profile of dsh lacks the tool "${missing}"`);
  await ctx.llm.resolveCallConfig(call).catch((error) => refuse('RefusedFeature', error.message));
}

/** Stores a prompt's images, and returns the prompt with references to them.
 * @type {(plugin: Plugin, blocks: Params[], call: Params) => Promise<object[]>} */
async function storeImages({ ctx, api }, blocks, { provider, model }) {
  const images = blocks.filter(({ type }) => type === 'image');
  if (images.length === 0) return blocks;
  const { inputModalities } = await ctx.llm.resolveModelInfo(provider, model);
  if (!inputModalities?.includes('image')) refuse('RefusedFeature', `dsh sends ${model} no images`);
  const encoded = images.map(({ data, mimeType }) => ({ data, mediaType: mimeType }));
  const stored = await api.admitEncodedImages(ctx.get('attachments'), encoded)
    .catch((/** @type {Error} */ error) => refuse('RefusedInput', error.message));
  return blocks.map((block) => (block.type === 'image' ? { type: 'image', attachment: stored.shift() } : block));
}

/** @type {(plugin: Plugin, handshake: Params) => Methods} */
export function serveSessions(plugin, { cwd: workspace, provider, model, maxTokens, reasoningEffort }) {
  const { ctx, api, confinement } = plugin;
  const agentOptions = { provider, model, maxTokens, reasoningEffort };

  /** @type {(params: Params) => Promise<Root>} */
  async function createOrResume({ sessionId, path, mustExist, oneShot }) {
    const stored = oneShot ? undefined : await logsOf(ctx).stat(sessionId);
    if (stored?.header.origin) throw new Error(`session "${sessionId}" belongs to a subagent`);
    if (oneShot) oneShots.add(sessionId);
    const { agent, dispose } = stored || mustExist
      ? await ctx.agents.resume({ resumeSessionId: sessionId, agentOptions })
      : await ctx.agents.create({ sessionId, meta: { cwd: path ?? workspace }, agentOptions });
    const record = recordOf(agent.session.header, agent.session.snapshotEvents());
    const root = { agent, dispose, record, subagents: new Set() };
    roots.set(sessionId, root);
    clearInbox(agent); // prompts that were queued at a crash must not run
    return root;
  }
  /** @type {(root: Root, change: Partial<SessionRecord>) => void} */
  function updateRecord(root, change) {
    root.record = { ...root.record, ...change };
    api.appendPluginRecord(root.agent.session, RECORD, root.record);
  }
  /** @param {Params} params */
  async function cancel({ sessionId }) {
    const root = roots.get(sessionId);
    if (!root) return;
    if (root.run) root.agent.cancel(Object.freeze({ kind: 'user' })); // frozen, or fetch would add a stack to it
    root.run = undefined;
    await root.ended;
    await confinement.stop(root.sandbox);
  }

  return {
    async 'session/open'(params) {
      const root = roots.get(params.sessionId) ?? (await createOrResume(params));
      if (params.path && params.path !== root.record.cwd) updateRecord(root, { cwd: params.path });
      await ctx.sessions.flush(root.agent.session); // which locks a new log
      return { resumed: Boolean(root.agent.session.requestHeader()), ...root.record };
    },
    async 'session/prompt'({ sessionId, contentBlocks, settings }) {
      const root = roots.get(sessionId);
      if (!root || root.run) throw new Error(`session "${sessionId}" is not open, or has a run`);
      const { agent, record: { cwd, hadAgent } } = root;
      const run = { ...settings, steps: 0 };
      const call = { ...agentOptions, ...run.agent?.call };
      await checkAgent(plugin, run, call);
      const content = await storeImages(plugin, contentBlocks, call);
      const message = api.createUserMessage({ content, source: { kind: 'user' } });

      if (root.sandbox?.id !== run.sandbox?.id) await confinement.stop(root.sandbox); // a shell would keep its access
      const removeTools = registerTools(plugin, agent, run);
      if (run.agent && !hadAgent) updateRecord(root, { hadAgent: true });
      const hasMoved = ctx.get('workingDirectory').get(agent.session) !== cwd;
      if (hasMoved) agent.session.append('working-directory/change', { cwd });
      root.run = run;
      root.sandbox = run.sandbox;
      agent.followup(message);
      root.ended = follow(plugin, root, run).finally(removeTools);
      return { messageId: message.id };
    },
    async 'session/steer'({ sessionId, contentBlocks: content }) {
      await setImmediate(); // between its last turn and idle, a message would not wake the agent
      const root = roots.get(sessionId);
      if (!root?.run) return { accepted: false };
      root.agent.steer(api.createUserMessage({ content, source: { kind: 'user' } }));
      await ctx.sessions.flush(root.agent.session);
      return { accepted: true };
    },
    async 'session/flush'({ sessionId }) {
      await ctx.sessions.flush(roots.get(sessionId)?.agent.session);
    },
    'session/cancel': cancel,
    async 'session/close'({ sessionId }) {
      const root = roots.get(sessionId);
      await cancel({ sessionId });
      await root?.dispose().finally(() => roots.delete(sessionId));
      if (!oneShots.delete(sessionId)) return;
      for (const id of root?.subagents ?? []) await deleteLog(ctx, id);
    },
  };
}
