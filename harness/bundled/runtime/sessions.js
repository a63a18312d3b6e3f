import { resolve } from 'node:path';
import { createUserMessage } from '@deepseek-ai/dsh-llm';
import { SessionId } from '@deepseek-ai/dsh-session';
import { isOneShot, removeLogs } from './oneshots.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { AgentHandle, AgentOptions } from '@deepseek-ai/dsh-agent' */
/** @import { ContentBlock } from '@deepseek-ai/dsh-llm' */
/** @import { SessionHeader } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-subagent' */

/**
 * @typedef {object} Root
 * @property {AgentHandle | undefined} handle Absent between a cancel and the next prompt.
 * @property {string} cwd
 * @property {boolean} logged Whether it had any event when it was last cancelled.
 * @property {SessionHeader[]} family Its own header, and those of its subagents.
 */

/** The root sessions that this process holds. Call their methods through inTurn. */
export class Sessions {
  /** @type {Map<string, Root>} */
  #roots = new Map();
  /** @type {Map<string, Root>} Each session's root, subagents included. */
  #rootOf = new Map();
  /** @type {Map<string, Promise<unknown>>} */
  #lastInTurn = new Map();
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
      if (root) this.#adopt(root, header);
    });
  }

  /**
   * Runs work after the session's earlier requests: the transport starts them all at once.
   * @template T
   * @param {string} id
   * @param {() => Promise<T>} work
   * @returns {Promise<T>}
   */
  inTurn(id, work) {
    const result = (this.#lastInTurn.get(id) ?? Promise.resolve()).then(work);
    const forget = () => this.#lastInTurn.get(id) === settled && this.#lastInTurn.delete(id);
    /** @type {Promise<unknown>} */
    const settled = result.then(forget, forget);
    this.#lastInTurn.set(id, settled);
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
    // Only roots are claimed, so a subagent's log may have a writer elsewhere.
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
   * Stops the model, the tools and the subagents. Draining the subagents bars the
   * agent from starting more, so it is disposed of, and the next prompt resumes it.
   * @param {string} id
   */
  async cancel(id) {
    const root = this.#roots.get(id);
    if (!root?.handle) return;
    const { handle } = root;
    const { agent } = handle;
    root.handle = undefined;
    try {
      agent.cancel({ kind: 'user' });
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
    for (const header of root.family) this.#rootOf.delete(header.id);
    if (isOneShot(id)) await removeLogs(this.#ctx, root.family);
  }

  async closeAll() {
    this.#closing = true;
    const ids = new Set([...this.#roots.keys(), ...this.#lastInTurn.keys()]);
    await Promise.allSettled([...ids].map((id) => this.inTurn(id, () => this.close(id))));
  }

  /**
   * Returns the session's agent: open, resumed after a cancel, or new in cwd.
   * @param {string} id
   * @param {string} cwd
   */
  async #handle(id, cwd) {
    if (this.#closing) throw new Error('the runtime is shutting down');
    const root = this.#roots.get(id);
    if (root?.handle) return root.handle;
    if (root?.logged) return this.#load(id);
    const meta = { cwd: root?.cwd ?? cwd };
    return this.#hold(id, await this.#ctx.agents.create({ sessionId: SessionId(id), meta, agentOptions: this.#agentOptions }));
  }

  /** @param {string} id */
  async #load(id) {
    const handle = await this.#ctx.agents.resume({ resumeSessionId: SessionId(id), agentOptions: this.#agentOptions });
    handle.agent.inbox.clear(); // prompts that were queued at a crash must not run by themselves
    return this.#hold(id, handle);
  }

  /**
   * @param {string} id
   * @param {AgentHandle} handle
   */
  #hold(id, handle) {
    const { header } = handle.agent.session;
    const root = this.#roots.get(id) ?? { handle, cwd: header.cwd ?? this.#cwd, logged: false, family: [] };
    root.handle = handle;
    this.#roots.set(id, root);
    this.#adopt(root, header);
    return handle;
  }

  /**
   * @param {Root} root
   * @param {SessionHeader} header
   */
  #adopt(root, header) {
    if (!this.#rootOf.has(header.id)) root.family.push(header);
    this.#rootOf.set(header.id, root);
  }
}
