// Upstream's service for session logs, over the open conversations.
import { SessionPreparation, interruptedTurnClosers } from '@deepseek-ai/dsh-session';
import { SessionPersistence, SessionPersistenceRevision } from '@deepseek-ai/dsh-session-persistence';
import { logs } from './conversation.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import {} from '@deepseek-ai/dsh-agent' */
/** @import { SessionId } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-tools' */

/** @param {string | undefined} id */
const flush = (id) => logs.get(String(id))?.conversation.flush();

export default class Persistence extends SessionPersistence {
  static inject = ['sessions'];
  supportsRawArtifacts = false;

  /** @param {Context} ctx */
  constructor(ctx) {
    super(ctx);
    ctx.on('session/flush', ({ id }) => flush(id));
    ctx.on('session/disposed', (session) => {
      const log = logs.get(session.id);
      if (log?.source === session) log.source = { events: session.events };
    });
    // Whatever costs money or has side effects is stored first, so that no crash can make it happen twice.
    ctx.on('llm/stream', async function* ({ sessionId }, next) {
      await flush(sessionId);
      yield* next();
    });
    ctx.on('tools/execute', async ({ agent, signal }, next) => {
      await flush(agent?.session.id);
      signal.throwIfAborted();
      return next();
    });
    // No run waits for a subagent that outlives its own. The next flush reports a failure.
    ctx.on('agent/status', ({ agent, status }) => {
      if (status === 'idle') flush(agent.session.id)?.catch(() => {});
    });
  }

  /**
   * Returns a session's header and events, with an end for any turn that a crash cut short.
   * @param {SessionId} id
   */
  async inspect(id) {
    const log = logs.get(id);
    if (!log) throw new Error(`session "${id}" not found`);
    const { events } = log.source;
    return { meta: log.header, events: this.ctx.sessions.get(id) ? events : [...events, ...interruptedTurnClosers(events)] };
  }

  /** @param {SessionId} id */
  async prepare(id) {
    try {
      const { meta, events } = await this.inspect(id);
      return SessionPreparation.create(this.ctx.sessions.prepare(id, { seed: [...events], meta, seedSource: 'persistence' }));
    } catch (cause) {
      throw new Error(`corrupt log: ${Object(cause).message}`, { cause });
    }
  }

  /** @param {SessionId} id */
  load(id) {
    return this.inspect(id);
  }

  /**
   * @param {SessionId} id
   * @param {number} seq
   */
  async readFrom(id, seq) {
    const { meta, events } = await this.inspect(id);
    return { meta, events: events.slice(seq) };
  }

  async list() {
    return [...logs.values()].map(({ header }) => header);
  }

  async listSnapshots() {
    return [...logs.values()].map(({ header, source }) => ({ header, revision: SessionPersistenceRevision(String(source.events.length)) }));
  }

  locate() {
    return undefined;
  }

  async create() {
    throw new Error('only a live session has a log here');
  }

  append() {
    return this.create();
  }
}
