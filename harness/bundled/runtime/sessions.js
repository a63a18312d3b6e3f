import { resolve } from 'node:path';
import { createUserMessage } from '@deepseek-ai/dsh-llm';
import { SessionId } from '@deepseek-ai/dsh-session';
import { isOneShot, removeLogs } from './oneshots.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { AgentHandle, AgentOptions } from '@deepseek-ai/dsh-agent' */
/** @import { ContentBlock } from '@deepseek-ai/dsh-llm' */
/** @import { SessionHeader } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-subagent' */

/** Why a turn was cancelled. It is frozen because it goes into the log, and fetch would add a stack to it. */
export const CANCELLED = Object.freeze(/** @type {const} */ ({ kind: 'user' }));

/**
 * @typedef {object} Root
 * @property {AgentHandle | undefined} handle Absent between a cancel and the next prompt.
 * @property {string} cwd
 * @property {boolean} logged Whether it had any event when it was last cancelled, and so has a log to resume from.
 * @property {SessionHeader[]} headers Its own header, and those of its subagents.
 */

/** The root sessions that are open in this process. Call the methods for a session through enqueue. */
export class Sessions {
  /** @type {Map<string, Root>} */
  #roots = new Map();
  /** @type {Map<string, Root>} Each session's root, subagents included. */
  #rootOf = new Map();
  /** @type {Map<string, Promise<unknown>>} */
  #lastRequest = new Map(); // for each session, the last request in its queue
  #closing = false;
  #ctx;
  #cwd;
  #agentOptions;

  /**
   * @param {Context} ctx
   * @param {string} cwd
   * @param {AgentOptions} agentOptions
   */
  constructor(ctx, cwd, agentOptions) {
    this.#ctx = ctx;
    this.#cwd = resolve(cwd);
    this.#agentOptions = agentOptions;
    ctx.on('session/created', ({ header }) => {
      const root = header.parentSession && this.#rootOf.get(header.parentSession);
      if (root) this.#addToRoot(root, header);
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
   */
  async prompt(id, content) {
    const { agent } = await this.#handle(id, this.#cwd);
    const message = createUserMessage({ content, source: { kind: 'user' } });
    agent.followup(message);
    return { messageId: message.id };
  }

  /** @param {string} id */
  async resume(id) {
    if (this.#roots.get(id)?.handle) throw new Error(`session "${id}" is already open`);
    // The host locks only root sessions, so another process may be writing a subagent's log.
    const { meta } = await this.#ctx.sessionPersistence.inspect(SessionId(id));
    if (meta.parentSession) throw new Error(`session "${id}" belongs to a subagent`);
    await this.#load(id);
  }

  /**
   * @param {string} id
   * @param {string} path
   */
  async setDirectory(id, path) {
    const wanted = resolve(this.#cwd, path);
    const { cwd } = (await this.#handle(id, wanted)).agent.session.header;
    if (cwd !== wanted) throw new Error(`session "${id}" works in ${cwd}, and this runtime cannot move it`);
    return { cwd };
  }

  /** @param {string} id */
  async flush(id) {
    const handle = this.#roots.get(id)?.handle;
    if (handle) await this.#ctx.sessions.flush(handle.agent.session);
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
      agent.cancel(CANCELLED);
      await this.#ctx.get('subagents')?.drainContinuableDescendants([agent]);
      await agent.whenIdle();
      agent.inbox.clear();
      root.logged = agent.session.events.length > 0;
      await this.#ctx.sessions.flush(agent.session);
    } finally {
      await handle.dispose();
    }
  }

  /** @param {string} id */
  async close(id) {
    const root = this.#roots.get(id);
    if (!root) return;
    await this.cancel(id);
    this.#roots.delete(id);
    for (const header of root.headers) this.#rootOf.delete(header.id);
    if (isOneShot(id)) await removeLogs(this.#ctx, root.headers);
  }

  async closeAll() {
    this.#closing = true;
    const ids = new Set([...this.#roots.keys(), ...this.#lastRequest.keys()]);
    await Promise.allSettled([...ids].map((id) => this.enqueue(id, () => this.close(id))));
  }

  /**
   * Returns the session's agent. If none is open, it resumes a cancelled session or creates a new one in cwd.
   * @param {string} id
   * @param {string} cwd
   */
  async #handle(id, cwd) {
    if (this.#closing) throw new Error('the runtime is shutting down');
    const root = this.#roots.get(id);
    if (root?.handle) return root.handle;
    if (root?.logged) return this.#load(id);
    const meta = { cwd: root?.cwd ?? cwd };
    return this.#register(id, await this.#ctx.agents.create({ sessionId: SessionId(id), meta, agentOptions: this.#agentOptions }));
  }

  /** @param {string} id */
  async #load(id) {
    const handle = await this.#ctx.agents.resume({ resumeSessionId: SessionId(id), agentOptions: this.#agentOptions });
    handle.agent.inbox.clear(); // prompts that were queued at a crash must not run by themselves
    return this.#register(id, handle);
  }

  /**
   * @param {string} id
   * @param {AgentHandle} handle
   */
  #register(id, handle) {
    const { header } = handle.agent.session;
    const root = this.#roots.get(id) ?? { handle, cwd: header.cwd ?? this.#cwd, logged: false, headers: [] };
    root.handle = handle;
    this.#roots.set(id, root);
    this.#addToRoot(root, header);
    return handle;
  }

  /**
   * @param {Root} root
   * @param {SessionHeader} header
   */
  #addToRoot(root, header) {
    if (!this.#rootOf.has(header.id)) root.headers.push(header);
    this.#rootOf.set(header.id, root);
  }
}
