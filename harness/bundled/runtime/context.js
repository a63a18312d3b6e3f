// Keeps a history that is too large for the model from failing every later turn.
// Upstream can only summarize old messages, which does not help when one new message is the cause.
import { CONTEXT_WINDOW_EXCEEDED_CODE, LlmError, createUserMessage } from '@deepseek-ai/dsh-llm';
import { settingsOf } from './conversation.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import {} from '@deepseek-ai/dsh-compaction' */
/** @import { Session, SessionEvent } from '@deepseek-ai/dsh-session' */
/** @import { Failure } from './model.js' */

/** @typedef {{ event: SessionEvent, tokens: number }} Entry A message that the model is sent. */

const CHARS_PER_TOKEN = 4;
/** A tool result this small is not worth shortening. */
const MIN_RESULT_TOKENS = 250;
/** A summary that fails in one of these ways may succeed later, so nothing is cut in its place. */
const PASSING = ['AUTH', 'QUOTA', 'RATE_LIMIT', 'SERVER', 'TRANSPORT', 'TIMEOUT', 'STREAM_CLOSED', 'TOKEN_BUDGET'];

/** The model's context window, in tokens. */
export class ContextWindow {
  #maxTokens;

  /**
   * @param {number} [size]
   * @param {number} [maxTokens] The cap on a reply.
   */
  constructor(size = 1_000_000, maxTokens = Infinity) {
    this.size = size;
    this.#maxTokens = maxTokens;
  }

  /** The part that compaction goes by, so that it starts while there is still room for a reply. */
  forInput() {
    return this.size - Math.min(this.#maxTokens, Math.floor(this.size / 4));
  }

  /** @param {Failure} failure */
  learn({ contextWindow }) {
    if (contextWindow) this.size = Math.min(this.size, contextWindow);
  }
}

/**
 * @param {Context} ctx
 * @param {string} provider
 */
export function recoverFromOverflow(ctx, provider) {
  const windowOf = (/** @type {Agent} */ agent) => settingsOf(agent)?.window.size ?? Infinity;
  /** @type {WeakMap<Agent, string>} The step in which each agent was last compacted here. */
  const compactedIn = new WeakMap();

  // A prompt that never fitted must go before compaction sees it, or the rest would be summarized for nothing.
  ctx.on('agent/pre-step', ({ agent, step }, next) => {
    const [session, window] = [agent.session, windowOf(agent)];
    if (step === 1 && session.deriveMessages().at(-1)?.role === 'user') {
      for (const entry of unanswered(entries(session))) {
        if (entry.tokens > window) shrink(session, entry, window / 4);
      }
    }
    return next();
  }, { prepend: true });

  ctx.on('agent/request-error', async (error, next) => {
    if (error.provider !== provider || error.failure.code !== CONTEXT_WINDOW_EXCEEDED_CODE) return next();
    const { agent, failure, signal } = error;
    const { session } = agent;
    const all = entries(session);
    const stepStart = session.events.findLast((event) => event.type === 'step/start')?.seq ?? 0;
    const isNew = (/** @type {Entry} */ { event }) => isOriginal(event) && event.seq > stepStart;
    const [largest] = unanswered(all).sort((a, b) => b.tokens - a.tokens);
    if (!largest) return undefined;
    const limit = entryLimit(session, all, windowOf(agent), failure);

    const step = `${error.turn}/${error.step}`;
    if (largest.tokens <= limit && compactedIn.get(agent) !== step) {
      compactedIn.set(agent, step);
      // The step's own input stays as it is: its prompt, or the tool calls with their results.
      const kept = all.some(isNew) ? all.findIndex(isNew) : all.findLastIndex(isAnswer);
      if (await compact(ctx, agent, all.slice(0, Math.max(kept, 0)), signal)) return { kind: 'retry' };
    }
    if (signal.aborted) return undefined;
    if (largest.event.type === 'tool/result' ? largest.tokens > MIN_RESULT_TOKENS : !isNew(largest) && largest.tokens > limit) {
      shrink(session, largest, Math.min(largest.tokens, limit) / 2);
      return { kind: 'retry' };
    }
    // The turn fails, and leaves nothing of its prompt for the next one to fail on.
    for (const entry of all.filter(isNew)) remove(session, entry);
    return undefined;
  }, { prepend: true });
}

/** @param {unknown} value */
const estimateTokens = (value) => Math.ceil(JSON.stringify(value ?? '').length / CHARS_PER_TOKEN);

/** @param {Entry} entry */
const isAnswer = ({ event }) => event.type === 'assistant/message';

/**
 * @param {Session} session
 * @returns {Entry[]}
 */
function entries(session) {
  const { events } = session;
  return session.surface.nodes.map((seq) => ({ event: events[seq], tokens: estimateTokens(session.deriveEventMessage(events[seq])?.content) }));
}

/**
 * Returns the prompts and tool results after the model's last answer. All before it have fitted once.
 * @param {Entry[]} all
 */
const unanswered = (all) => all.slice(all.findLastIndex(isAnswer) + 1).filter(({ event }) => event.type === 'tool/result' || isOriginal(event));

/**
 * Reports whether event is a user's message, rather than the summary or the removal of others.
 * @param {SessionEvent} event
 */
const isOriginal = (event) => event.type === 'user/message' && event.surfaceOp === 'append';

/**
 * Returns the size past which one entry is itself the cause of an overflow.
 * @param {Session} session
 * @param {Entry[]} all
 * @param {number} window
 * @param {Failure} failure
 */
function entryLimit(session, all, window, { inputTokens }) {
  const header = estimateTokens(session.requestHeader());
  const total = all.reduce((sum, { tokens }) => sum + tokens, header);
  const room = window * (inputTokens ? total / inputTokens : 1); // in estimated tokens
  // If the estimate says that it fits, the real window is unknown.
  return total > room ? Math.max(0.9 * (room - header), MIN_RESULT_TOKENS) : total / 2;
}

/**
 * Summarizes the entries, and reports whether that worked. It throws if the turn should fail.
 * @param {Context} ctx
 * @param {Agent} agent
 * @param {Entry[]} old
 * @param {AbortSignal} signal
 */
async function compact(ctx, agent, old, signal) {
  const compaction = ctx.get('compaction');
  if (!compaction || old.length === 0) return false;
  return compaction.compactRegion(old[0].event.seq, old[old.length - 1].event.seq, agent, signal).then(() => true, (error) => {
    if (PASSING.includes(error?.code)) throw new LlmError(error.message, error.code);
    return false;
  });
}

/**
 * Cuts the middle out of a tool's result, or removes a message. The log keeps the original.
 * @param {Session} session
 * @param {Entry} entry
 * @param {number} tokens What may be left of a result.
 */
function shrink(session, entry, tokens) {
  const { event } = entry;
  if (event.type !== 'tool/result') return remove(session, entry);
  const { message } = event.data;
  const [result] = message.content;
  const whole = result.content.map((block) => (block.type === 'text' ? block.text : '')).join('');
  const half = Math.floor((whole.length * tokens) / entry.tokens / 2);
  const text = `${whole.slice(0, half)}\n[The middle of this result was cut, because it did not fit.]\n${whole.slice(whole.length - half)}`;
  session.append('tool/result', { ...event.data, message: { ...message, content: [{ ...result, content: [{ type: 'text', text }] }] } }, replacing(event));
}

/**
 * The log can only replace a message. The host leaves an empty one out of its requests.
 * @param {Session} session
 * @param {Entry} entry
 */
function remove(session, { event }) {
  session.append('user/message', createUserMessage({ content: [], source: { kind: 'plugin', plugin: 'troupe' } }), replacing(event));
}

/** @param {SessionEvent} event */
const replacing = ({ seq }) => ({ surfaceOp: /** @type {const} */ ({ op: 'replace', start: seq, end: seq }), sourceEventSeqs: [seq] });
