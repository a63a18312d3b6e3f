// What becomes of messages that are waiting for a root's next step when its turn goes wrong.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */

/** @param {Agent} agent */
const isRoot = (agent) => !agent.session.header.parentSession;

/** @param {Context} ctx */
export function protectSteering(ctx) {
  // Upstream fails a turn in which any reply reached the cap, and stops it after one more step. So the messages get a new turn.
  ctx.on('agent/pre-step', async ({ agent, step, messages }, next) => {
    if (step === 1 || messages.length === 0 || !isRoot(agent) || !reachedCap(agent)) return next();
    agent.inbox.splice('next-step', 0, 0, [...messages]);
    return { kind: 'enter', messages: [] };
  }, { prepend: true });

  ctx.on('agent/status', ({ agent, status }) => {
    if (status !== 'idle' || !isRoot(agent)) return;
    if (agent.session.events.findLast((event) => event.type === 'turn/end')?.data.reason.kind !== 'completed') keepUnreadSteering(agent);
  }, { prepend: true });
}

/**
 * Reports whether the last reply stopped at the cap on its tokens.
 * @param {Agent} agent
 */
function reachedCap({ session }) {
  const last = session.events.findLast((event) => event.type === 'assistant/chunk' && event.data.chunk.type === 'finish');
  return last?.type === 'assistant/chunk' && last.data.chunk.type === 'finish' && last.data.chunk.reason.kind === 'max-tokens';
}

/**
 * Adds the steering that a run never read to the history, where its prompt stays too.
 * It goes by the log, since a cancel and a resume both clear the inbox.
 * @param {Agent} agent
 */
export function keepUnreadSteering({ session, inbox }) {
  const unread = new Map();
  for (const event of session.events) {
    if (event.type === 'user/message') unread.delete(event.data.id);
    if (event.type !== 'agent/inbox/spliced' || event.data.target !== 'next-step') continue;
    for (const message of event.data.inserted) if (message.source.kind === 'user') unread.set(message.id, message);
  }
  for (const message of unread.values()) {
    inbox.remove(message.id);
    session.append('user/message', message, { surfaceOp: 'append' });
  }
}
