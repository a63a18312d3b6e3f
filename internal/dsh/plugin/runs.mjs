// Follows a run until all its work has ended: the root's turns, subagents, goals and background commands.
import { setTimeout } from 'node:timers/promises';

const POLL_MS = 20;
const KILL_TIMEOUT_MS = 10_000;

/** @type {Map<string, Root>} The open root sessions. */
export const roots = new Map();
/** @type {WeakMap<Agent, Root>} */
export const rootOfSubagent = new WeakMap();
/** @param {Agent | undefined} agent */
export const rootOf = (agent) => agent && (rootOfSubagent.get(agent) ?? roots.get(agent.id));

/** @type {(ctx: Context, id: string) => { id: string }[]} */
const jobsOf = (ctx, id) => (ctx.get('jobs')?.list(id) ?? []).filter((/** @type {any} */ job) => job.owner === id && !job.finishedAt);

/** @type {(plugin: Plugin, root: Root, run: Run) => Promise<void>} */
export async function follow({ ctx, api, host }, root, run) {
  const { agent } = root;
  for (let seq = -1, lastActive = 0; ; await agent.whenIdle()) {
    if (agent.status !== 'idle') continue;
    const end = agent.session.snapshotEvents().findLast(({ type }) => type === 'turn/end')?.data.reason.kind;
    if (!root.run || (end !== 'completed' && end !== 'blocked')) break;
    const subagents = [...root.subagents].flatMap((id) => ctx.agents.get(id) ?? []);
    if (seq !== agent.session.seq || subagents.some(({ status }) => status !== 'idle')) [seq, lastActive] = [agent.session.seq, Date.now()];
    const goal = ctx.get('goals')?.get(agent);
    const hasWork = subagents.length > 0 || jobsOf(ctx, agent.id).length > 0 || (goal?.phase === 'active' && goal.activation === 'armed')
      || (await Promise.race([ctx.get('subagents')?.waitForChildren(agent), setTimeout(POLL_MS, true)])); // one may be about to report
    if (hasWork && !run.firstIdle && Date.now() - lastActive < run.backgroundMs) {
      await setTimeout(POLL_MS);
      continue;
    }
    const reply = { sessionId: agent.id, content: run.answer && agent.session.deriveMessages().at(-1)?.content }; // models often write a typed answer as text
    const verdict = run.answer && !run.verdict?.accepted ? await host.request('run/answer', reply).catch(() => undefined) : undefined;
    if (seq !== agent.session.seq) continue; // steering or a notice came meanwhile
    if (!verdict || verdict.accepted || !root.run) break;
    run.verdict = verdict;
    agent.followup(api.createUserMessage({ content: [{ type: 'text', text: verdict.reply }], source: { kind: 'troupe' } }));
  }
  root.run = undefined;
  // During maintenance, the notices of the work that is ended start no turn.
  await agent.runMaintenance(async () => {
    ctx.get('goals')?.disarm(agent);
    const jobs = jobsOf(ctx, agent.id).map(({ id }) => ctx.get('jobs').kill(id, agent.id) && ctx.get('jobs').wait(id, KILL_TIMEOUT_MS, agent.id));
    const children = [...root.subagents].filter((id) => ctx.agents.get(id)?.session.header.parentSession === agent.id);
    await Promise.allSettled([...jobs, ctx.get('subagents')?.drainChildren(agent, children)]);
    clearInbox(agent);
  });
  host.notify('session.status', { sessionId: agent.id, status: 'idle' });
}

/** Drops what waits for a turn, and adds unread steering to the history. It goes by the log, since a cancel clears the inbox. @param {Agent} agent */
export function clearInbox({ session, inbox }) {
  const unread = new Map();
  for (const { type, data } of session.snapshotEvents()) {
    if (type === 'user/message') unread.delete(data.id);
    if (type !== 'agent/inbox/spliced' || data.target !== 'next-step') continue;
    for (const message of data.inserted) if (message.source.kind === 'user') unread.set(message.id, message);
  }
  inbox.clear();
  for (const message of unread.values()) session.append('user/message', message, { surfaceOp: 'append' });
}
