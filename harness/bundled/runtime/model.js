// Hands every model call to the host, which has the key, paces the calls, tries
// again and checks the reply.
import { randomUUID } from 'node:crypto';
import { LlmAdapter, resolveRetryPolicy } from '@deepseek-ai/dsh-llm';
import { logs, settingsOf } from './conversation.js';
import { CANCELLED } from './sessions.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ContentBlock, GenerateOptions, LlmFailure, StreamChunk, TokenUsage } from '@deepseek-ai/dsh-llm' */
/** @import { LlmRetryEventData } from '@deepseek-ai/dsh-llm-retry' */
/** @import { ContextWindow } from './context.js' */
/** @import { Transport } from './transport.js' */

/**
 * @typedef {LlmFailure & { contextWindow?: number, inputTokens?: number }} Failure
 * @typedef {{ failure?: Failure, attempt: number, delayMs: number, usage?: object }} Wait
 * @typedef {{ kind?: 'text' | 'reasoning', text: string, wait?: Wait }} Item
 * @typedef {{ content: ContentBlock[], finish: 'stop' | 'tool-calls' | 'max-tokens', usage: TokenUsage }} Reply
 * @typedef {AsyncGenerator<Item, { reply?: Reply, failure?: Failure, kept?: boolean }>} Call A result with no reply and no failure means that the run was cancelled.
 */

/** The provider whose calls the host makes. */
export const PROVIDER = 'deepseek-official';

/**
 * @param {Context} ctx
 * @param {Transport} transport
 * @param {ContextWindow} window
 */
export function registerHostModel(ctx, transport, window) {
  const adapter = new HostAdapter(ctx, transport, window);
  ctx.llm.registerAdapter([PROVIDER], adapter);
  ctx.on('agent/request-error', async ({ agent, turn, step, signal }, next) => {
    const wait = adapter.paused.get(signal)?.wait;
    if (!wait) return next();
    const { attempt: retry, delayMs, failure } = wait;
    const event = { retryId: randomUUID(), turn, step, provider: PROVIDER, mode: 'always', policyKey: 'host', retry, delayMs, failure };
    agent.session.append('llm/retry', /** @type {LlmRetryEventData} */ (event));
    return { kind: 'retry' };
  }, { prepend: true });
}

class HostAdapter extends LlmAdapter {
  /**
   * The calls that are between two attempts, by their turn's signal. The agent loop
   * discards a partial reply only if its stream fails. So the stream of a failed
   * attempt ends, the loop is told to retry, and its next stream takes the call up again.
   * @type {WeakMap<AbortSignal, { call: Call, wait: Wait }>}
   */
  paused = new WeakMap();
  #ctx;
  #transport;
  #window;

  /**
   * @param {Context} ctx
   * @param {Transport} transport
   * @param {ContextWindow} window
   */
  constructor(ctx, transport, window) {
    super();
    this.#ctx = ctx;
    this.#transport = transport;
    this.#window = window;
  }

  providerRetryPolicy() {
    return resolveRetryPolicy({ mode: 'normal', maxRetries: 0 }, PROVIDER);
  }

  /**
   * @param {string} provider
   * @param {string} model
   */
  async resolveModel(provider, model) {
    const window = settingsOf(this.#ctx.agents.currentInitiator())?.window ?? this.#window;
    return { provider, id: model, name: model, context: { contextWindow: window.forInput() } };
  }

  /**
   * @param {GenerateOptions} options
   * @returns {AsyncGenerator<StreamChunk>}
   */
  async *stream(options) {
    const { sessionId, purpose } = options;
    const turn = purpose ? undefined : options.signal;
    const call = (turn && this.paused.get(turn)?.call) ?? this.#start(options);
    if (turn) this.paused.delete(turn);

    /** @type {string[]} The type of each block that has been started. */
    const started = [];
    let next;
    for (next = await call.next(); !next.done; next = await call.next()) {
      const { kind, text, wait } = next.value;
      if (kind) {
        if (!started.includes(kind)) yield { type: 'block-start', index: started.push(kind) - 1, blockType: kind };
        yield { type: `${kind}-delta`, index: started.indexOf(kind), text };
      } else if (wait) {
        this.#transport.notify('model.waiting', { sessionId, ...wait });
        if (wait.failure && turn) {
          this.paused.set(turn, { call, wait });
          yield { type: 'finish', reason: { kind: 'error', failure: wait.failure } };
          return;
        }
      }
    }

    const { reply, failure } = next.value;
    if (reply) {
      yield* finish(reply, started);
    } else if (failure) {
      logs.get(String(sessionId))?.conversation.settings?.window.learn(failure);
      yield { type: 'finish', reason: { kind: 'error', failure } };
    } else {
      // The host's session/cancel is on its way. Without this the turn would end as an error first.
      if (sessionId) this.#ctx.agents.get(sessionId)?.cancel(CANCELLED);
      throw new Error('the run was cancelled');
    }
  }

  /**
   * @param {GenerateOptions} options
   * @returns {Call}
   */
  async *#start({ sessionId, purpose, model, maxTokens, temperature, stop, system, tools, messages, signal }) {
    const log = logs.get(String(sessionId));
    const settings = log?.conversation.settings;
    if (log && !purpose) log.calledUnder = settings;
    // A summary repeats the start of the last request, which may have been another agent's, to another server.
    if (settings?.agent && log?.calledUnder !== settings) [model, system, tools] = [settings.agent.model, settings.agent.instructions, undefined];
    const kept = log?.kept ?? [];
    let shared = 0;
    while (shared < kept.length && kept[shared] === messages[shared]) shared++;
    if (log && !purpose) log.kept = undefined; // unknown until the host answers
    const added = messages.slice(shared).map(({ role, content }) => ({ role, content }));
    const params = { sessionId, cwd: log?.header.cwd, purpose, model, maxTokens, temperature, stop, system, tools, kept: shared, messages: added };
    const result = yield* this.#transport.stream('host/model', params, signal);
    if (log && result.kept) log.kept = messages;
    return result;
  }
}

/**
 * Yields the chunks that end a stream. Its blocks are those of the checked reply, whatever the deltas said.
 * @param {Reply} reply
 * @param {string[]} started
 * @returns {Generator<StreamChunk>}
 */
function* finish(reply, started) {
  for (const block of reply.content) {
    let index = block.type === 'tool-call' ? -1 : started.indexOf(block.type);
    if (index < 0) {
      index = started.push(block.type) - 1;
      yield { type: 'block-start', index, blockType: block.type };
    }
    if (block.type === 'tool-call') yield { type: 'tool-call-delta', index, id: block.id, name: block.name, argumentsDelta: block.arguments };
    yield { type: 'block-end', index, block };
  }
  yield { type: 'usage', usage: reply.usage };
  yield { type: 'finish', reason: { kind: reply.finish } };
}
