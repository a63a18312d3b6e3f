// Opens, prompts, steers, cancels and closes root sessions.
import { setImmediate } from 'node:timers/promises';
import { registerTools, storeImages } from './agents.mjs';
import { api, ctx } from './dsh.mjs';
import { clearInbox, follow, roots } from './runs.mjs';
import { RECORD, deleteLog, logs, oneShots, recordOf } from './store.mjs';

/** @param {Params} params @returns {Promise<Root>} */
async function createOrResume({ sessionId, cwd, agentOptions, mustExist, oneShot }) {
  const stored = oneShot ? undefined : await logs().stat(sessionId);
  if (stored?.header.origin) throw new Error(`session "${sessionId}" belongs to a subagent`);
  if (oneShot) oneShots.add(sessionId);
  const { agent, dispose } = stored || mustExist
    ? await ctx.agents.resume({ resumeSessionId: sessionId, agentOptions })
    : await ctx.agents.create({ sessionId, meta: { cwd }, agentOptions });
  const root = { agent, dispose, subagents: new Set(), processes: new Set() };
  roots.set(sessionId, root);
  clearInbox(agent); // prompts that were queued at a crash must not run
  return root;
}

/** @param {Params} params */
async function cancel({ sessionId }) {
  const root = roots.get(sessionId);
  if (!root) return;
  if (root.run) root.agent.cancel(Object.freeze({ kind: 'user' })); // frozen, or fetch would add a stack to it
  root.run = undefined;
  await root.ended;
  await Promise.all([...root.processes].flatMap((handle) => [handle.terminate(), handle.waitForExit?.()]));
}

/** @type {Methods} */
export const sessionMethods = {
  async 'session/open'(params) {
    const { session } = (roots.get(params.sessionId) ?? (await createOrResume(params))).agent;
    await ctx.sessions.flush(session); // which locks a new log
    return { resumed: Boolean(session.requestHeader()), ...recordOf(session.header, session.snapshotEvents()) };
  },
  async 'session/prompt'({ sessionId, contentBlocks, settings: run, record }) {
    const root = roots.get(sessionId);
    if (!root || root.run) throw new Error(`session "${sessionId}" is not open, or has a run`);
    // dsh would ignore a missing tool, and would fail on a bad setting only once it has taken the prompt.
    const missing = run.agent?.builtin.find((/** @type {string} */ name) => !ctx.tools.get(name));
    if (missing) throw new api.LlmError(`this profile of dsh lacks the tool "${missing}"`, 'UNSUPPORTED');
    if (run.agent) await ctx.llm.resolveCallConfig(run.call);
    const content = await storeImages(contentBlocks, run.call);
    const message = api.createUserMessage({ content, source: { kind: 'user' } });

    const { agent } = root;
    const removeTools = registerTools(agent, run);
    if (record) api.appendPluginRecord(agent.session, RECORD, record);
    const hasMoved = ctx.get('workingDirectory').get(agent.session) !== run.cwd;
    if (hasMoved) agent.session.append('working-directory/change', { cwd: run.cwd });
    root.run = run;
    root.sandbox = run.sandbox;
    agent.followup(message);
    root.ended = follow(root, run).finally(removeTools);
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
  'session/flush': ({ sessionId }) => ctx.sessions.flush(roots.get(sessionId)?.agent.session),
  'session/cancel': cancel,
  async 'session/close'({ sessionId }) {
    const root = roots.get(sessionId);
    await cancel({ sessionId });
    await root?.dispose().finally(() => roots.delete(sessionId));
    if (!oneShots.delete(sessionId)) return;
    for (const id of root?.subagents ?? []) await deleteLog(id);
  },
};
