import { resolve } from 'node:path';
import { createUserMessage } from '@deepseek-ai/dsh-llm';
import { SessionId } from '@deepseek-ai/dsh-session';
import { Conversation, logs } from './conversation.js';
import { keepUnreadSteering } from './steering.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { AgentHandle, AgentOptions } from '@deepseek-ai/dsh-agent' */
/** @import { ContentBlock } from '@deepseek-ai/dsh-llm' */
/** @import {} from '@deepseek-ai/dsh-subagent' */
/** @import { Settings } from './agents.js' */
/** @import { Transport } from './transport.js' */

/** Why a turn was cancelled. It is frozen because it goes into the log, and fetch would add a stack to it. */
export const CANCELLED = Object.freeze(/** @type {const} */ ({ kind: 'user' }));

/**
 * @typedef {object} Root
 * @property {Conversation} conversation
 * @property {AgentHandle} [handle] Absent between a cancel and the next prompt.
 */

/** The root sessions that are open in this process. Call the methods for a session through enqueue. */
export class Sessions {
  /** @type {Map<string, Root>} */
  #roots = new Map();
  /** @type {Map<string, Promise<unknown>>} */
  #lastRequest = new Map(); // for each session, the last request in its queue
  #closing = false;
  #ctx;
  #transport;
  #cwd;
  #agentOptions;

  /**
   * @param {Context} ctx
   * @param {Transport} transport
   * @param {string} cwd
   * @param {AgentOptions} agentOptions
   */
  constructor(ctx, transport, cwd, agentOptions) {
    this.#ctx = ctx;
    this.#transport = transport;
    this.#cwd = resolve(cwd);
    this.#agentOptions = agentOptions;
    ctx.on('session/created', (session) => {
      const { id, parentSession } = session.header;
      const conversation = (parentSession ? logs.get(parentSession) : this.#roots.get(id))?.conversation;
      if (conversation) Object.assign(conversation.log(session.header), { source: session, startedUnder: conversation.settings });
    });
  }

  /**
   * Runs work after the session's earlier requests have finished. The transport would run them concurrently.
   * @template T
   * @param {string} id
   * @param {() => Promise<T>} work
   * @returns {Promise<T>}
   */
  enqueue(id, work) {
    const result = (this.#lastRequest.get(id) ?? Promise.resolve()).then(work);
    const forget = () => this.#lastRequest.get(id) === settled && this.#lastRequest.delete(id);
    /** @type {Promise<unknown>} */
    const settled = result.then(forget, forget);
    this.#lastRequest.set(id, settled);
    return result;
  }

  /**
   * @param {string} id
   * @param {ContentBlock[]} content
   * @param {Settings} settings
   */
  async prompt(id, content, settings) {
    const missing = settings.agent?.tools.find(({ name, parameters }) => !parameters && !this.#ctx.tools.get(name));
    if (missing) throw new Error(`unsupported: the composition lacks the tool "${missing.name}"`);
    const { agent } = await this.#handle(id, this.#cwd);
    const { conversation } = /** @type {Root} */ (this.#roots.get(id));
    if (conversation.hadAgent && !settings.agent) throw new Error(`session "${id}" needs an agent`);
    conversation.settings = settings;
    conversation.hadAgent = Boolean(settings.agent);
    const message = createUserMessage({ content, source: { kind: 'user' } });
    agent.followup(message);
    return { messageId: message.id };
  }

  /**
   * Adds a message to the run that is under way. It never starts a turn that the run would not wait for.
   * @param {string} id
   * @param {ContentBlock[]} content
   */
  async steer(id, content) {
    await new Promise(setImmediate); // so that the agent is not between its last turn and idle, where a message would not wake it
    const root = this.#roots.get(id);
    const agent = root?.handle?.agent;
    if (!agent) return { accepted: false };
    const inTurn = agent.session.events.findLast(({ type }) => type === 'turn/start' || type === 'turn/end')?.type === 'turn/start';
    if (!inTurn && !root.conversation.waitsForSubagents()) return { accepted: false };
    agent.steer(createUserMessage({ content, source: { kind: 'user' } }));
    await root.conversation.flush();
    return { accepted: true };
  }

  /** @param {string} id */
  async resume(id) {
    if (this.#roots.get(id)?.handle) throw new Error(`session "${id}" is already open`);
    try {
      if (!this.#roots.has(id)) await this.#addRoot(id).conversation.load();
      await this.#handle(id, this.#cwd);
      return { hadAgent: this.#roots.get(id)?.conversation.hadAgent };
    } catch (error) {
      await this.close(id);
      throw error;
    }
  }

  /**
   * A session's header cannot change, so one that moves is stopped, and resumed with another.
   * @param {string} id
   * @param {string} path
   */
  async setDirectory(id, path) {
    const cwd = resolve(this.#cwd, path);
    const conversation = this.#roots.get(id)?.conversation;
    if (conversation?.root && conversation.root.header.cwd !== cwd) {
      await this.cancel(id);
      conversation.move(cwd);
    }
    await this.#handle(id, cwd);
    return { cwd };
  }

  /** @param {string} id */
  async flush(id) {
    await this.#roots.get(id)?.conversation.flush();
  }

  /**
   * Stops the model, the tools and the subagents. An agent cannot start subagents again
   * once they have been drained, so it is disposed of, and the next prompt resumes it.
   * @param {string} id
   */
  async cancel(id) {
    const root = this.#roots.get(id);
    if (!root?.handle) return;
    const { handle } = root;
    const { agent } = handle;
    root.handle = undefined;
    try {
      if (agent.status !== 'idle') await new Promise(setImmediate); // so that text that came just before the cancel is logged
      agent.cancel(CANCELLED);
      await this.#ctx.get('subagents')?.drainContinuableDescendants([agent]);
      await agent.whenIdle();
      agent.inbox.clear();
      await root.conversation.flush();
    } finally {
      await handle.dispose();
    }
  }

  /** @param {string} id */
  async close(id) {
    await this.cancel(id).catch(() => {}); // the host knows if its store has failed, and the session must be freed all the same
    this.#roots.get(id)?.conversation.close();
    this.#roots.delete(id);
  }

  async closeAll() {
    this.#closing = true;
    const ids = new Set([...this.#roots.keys(), ...this.#lastRequest.keys()]);
    await Promise.allSettled([...ids].map((id) => this.enqueue(id, () => this.close(id))));
  }

  /**
   * Returns the session's agent. If it has none, one is resumed from its log, or else created in cwd.
   * @param {string} id
   * @param {string} cwd
   */
  async #handle(id, cwd) {
    if (this.#closing) throw new Error('the runtime is shutting down');
    const root = this.#roots.get(id) ?? this.#addRoot(id);
    const [sessionId, agentOptions] = [SessionId(id), this.#agentOptions];
    if (!root.handle && root.conversation.root) {
      root.handle = await this.#ctx.agents.resume({ resumeSessionId: sessionId, agentOptions });
      root.handle.agent.inbox.clear(); // prompts that were queued at a crash must not run by themselves
      keepUnreadSteering(root.handle.agent);
    }
    return (root.handle ??= await this.#ctx.agents.create({ sessionId, meta: { cwd }, agentOptions }));
  }

  /** @param {string} id */
  #addRoot(id) {
    if (logs.has(id)) throw new Error(`session "${id}" belongs to a subagent`);
    /** @type {Root} */
    const root = { conversation: new Conversation(this.#transport, id) };
    this.#roots.set(id, root);
    return root;
  }
}
