// Follows a run until all its work has ended: the root's turns, subagents, goals and background commands.
import { setTimeout } from 'node:timers/promises';
import { api, ctx, request, transport } from './dsh.mjs';

const POLL_MS = 20;
const KILL_TIMEOUT_MS = 10_000;

/** @type {Map<string, Root>} The open root sessions. */
export const roots = new Map();
/** @type {WeakMap<Agent, Root>} */
export const rootOfSubagent = new WeakMap();
/** @param {Agent | undefined} agent */
export const rootOf = (agent) => agent && (rootOfSubagent.get(agent) ?? roots.get(agent.id));
/** @type {(agent: Agent, type: string) => LogEvent['data']} */
export const lastEvent = (agent, type) => agent.session.snapshotEvents().findLast((event) => event.type === type)?.data;
/** @param {Root} root */
const liveSubagents = (root) => [...root.subagents].flatMap((id) => ctx.agents.get(id) ?? []);
/** @param {Agent} agent */
const liveJobs = ({ id }) => ctx.get('jobs')?.list(id).filter((job) => job.owner === id && !job.finishedAt) ?? [];

/** Reports whether anything may yet wake an idle root. @param {Root} root */
async function hasWork(root) {
  if (liveSubagents(root).length > 0 || liveJobs(root.agent).length > 0) return true;
  const goal = ctx.get('goals')?.get(root.agent);
  if (goal?.phase === 'active' && goal.activation === 'armed') return true;
  // A subagent that has just ended may be about to report.
  return Promise.race([ctx.get('subagents')?.waitForChildren(root.agent), setTimeout(POLL_MS, true)]);
}

/** Has the host judge the last reply as a typed answer, since models often write one as text. @param {Agent} agent */
function judgeLastReply({ id: sessionId, session }) {
  const content = session.deriveMessages().at(-1)?.content;
  return request('run/answer', { sessionId, content }).catch(() => undefined); // the run has failed
}

/** Ends a run once it is done, has failed or is cancelled, or has waited too long for background commands.
 * @type {(root: Root, run: Run) => Promise<void>} */
export async function follow(root, run) {
  const { agent } = root;
  let seenSeq = -1;
  let lastActive = 0;
  for (;;) {
    await agent.whenIdle();
    if (agent.status !== 'idle') continue;
    if (!root.run || !['completed', 'blocked'].includes(lastEvent(agent, 'turn/end')?.reason.kind)) break;
    const isSubagentBusy = liveSubagents(root).some(({ status }) => status !== 'idle');
    if (isSubagentBusy || seenSeq !== agent.session.seq) lastActive = Date.now();
    seenSeq = agent.session.seq;
    if (!run.firstIdle && (await hasWork(root)) && Date.now() - lastActive < run.backgroundMs) {
      await setTimeout(POLL_MS);
      continue;
    }
    const verdict = run.answer && !run.verdict?.accepted && (await judgeLastReply(agent));
    if (seenSeq !== agent.session.seq) continue; // steering or a notice came meanwhile
    if (!verdict || verdict.accepted || !root.run) break;
    run.verdict = verdict;
    const content = [{ type: 'text', text: verdict.reply }];
    agent.followup(api.createUserMessage({ content, source: { kind: 'troupe' } }));
  }
  root.run = undefined;
  await agent.runMaintenance(() => endWork(root)); // meanwhile, the notices of that work start no turn
  transport.notify('session.status', { sessionId: agent.id, status: 'idle' });
}

/** @param {Root} root */
async function endWork(root) {
  const { agent } = root;
  ctx.get('goals')?.disarm(agent);
  const kills = liveJobs(agent).map(async ({ id }) => {
    ctx.get('jobs')?.kill(id, agent.id);
    await ctx.get('jobs')?.wait(id, KILL_TIMEOUT_MS, agent.id);
  });
  const children = liveSubagents(root).filter(({ session }) => session.header.parentSession === agent.id);
  await Promise.allSettled([...kills, ctx.get('subagents')?.drainChildren(agent, children.map(({ id }) => id))]);
  clearInbox(agent);
}

/** Drops what waits for a turn, and adds unread steering to the history. @param {Agent} agent */
export function clearInbox({ session, inbox }) {
  const unread = new Map(); // found in the log, since a cancel clears the inbox
  for (const { type, data } of session.snapshotEvents()) {
    if (type === 'user/message') unread.delete(data.id);
    if (type !== 'agent/inbox/spliced' || data.target !== 'next-step') continue;
    for (const message of data.inserted) if (message.source.kind === 'user') unread.set(message.id, message);
  }
  inbox.clear();
  for (const message of unread.values()) session.append('user/message', message, { surfaceOp: 'append' });
}
