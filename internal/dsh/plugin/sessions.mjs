// Serves the host's requests about root sessions, and about their logs in dsh's home.
import { rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { registerTools, storeImages } from './agents.mjs';
import { api, ctx } from './dsh.mjs';
import { clearInbox, follow, roots } from './runs.mjs';

/** The event in which the host records a session's workspace, and whether it has had an agent. */
const RECORD = 'plugin:troupe/session';
/** @type {Set<string>} The open sessions that get no log. */
const oneShots = new Set();
export const logs = () => ctx.root.get('sessionPersistence');
/** @type {(header: Header, events: LogEvent[]) => object} */
const recordOf = ({ cwd }, events) => ({ cwd, ...events.findLast(({ type }) => type === RECORD)?.data });

export function skipOneShots() {
  const noLog = { append: async () => {}, close: async () => {} };
  ctx.provide('sessionPersistence', {
    create: async (header, options) => (oneShots.has(header.id) ? noLog : logs().create(header, options)),
    open: (id, access, options) => logs().open(id, access, options),
  });
}

/** Deletes a log and its subagents' logs, if it was last updated before the given time. @param {string} id */
async function deleteLog(id, before = Infinity) {
  const stored = await logs().stat(id);
  if (!stored) return false;
  const locked = await logs().open(id, 'write').catch((error) => {
    if (!/Corruption|Format/.test(error.name)) throw error; // a damaged log can still be deleted
  });
  try {
    const { path } = logs().locate(stored.header);
    const file = await stat(path).catch(() => undefined); // older formats have other names
    if (Math.floor(file?.mtimeMs ?? stored.header.createdAt) > before) return false;
    const own = await locked?.read(locked.inheritedEventCount); // a fork leaves its source's subagents
    for (const { type, data } of own?.events ?? []) if (type === 'subagent/catalog') await deleteLog(data.childId);
    await rm(dirname(path), { recursive: true });
    return true;
  } finally {
    await locked?.close();
  }
}

/** @param {string} id */
async function read(id) {
  const log = await logs().open(id, 'read');
  return { header: log.header, ...(await log.read().finally(() => log.close())) };
}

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
  async 'store/read'({ sessionId, from, to }) {
    const { header, events } = await read(sessionId);
    const history = events.filter(({ surfaceOp }) => surfaceOp === 'append');
    return { ...recordOf(header, events), events: history.slice(from, to) };
  },
  async 'store/fork'({ sessionId, forkId }) {
    const { header, events } = await read(sessionId);
    const last = events.findLast(({ type }) => type === 'turn/start' || type === 'turn/end');
    const inheritedEventCount = last?.type === 'turn/start' ? last.seq : events.length; // only finished turns
    const forkHeader = { ...header, id: forkId, createdAt: Date.now(), isSeeded: true };
    const log = await logs().create(forkHeader, { inheritedEventCount });
    await log.append(api.buildForkSeed(events, inheritedEventCount - 1)).finally(() => log.close());
  },
  'store/delete': async ({ sessionId, before }) => ({ deleted: await deleteLog(sessionId, before) }),
  async 'store/list'() {
    const ofRoots = (await logs().list()).filter(({ header }) => !header.origin);
    return ofRoots.map(({ header, sizeBytes }) => ({ ...header, sizeBytes, path: logs().locate(header).path }));
  },
};
