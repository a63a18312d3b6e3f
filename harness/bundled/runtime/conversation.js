// The logs of a root session and its subagents. They are held here while the root is
// open, and the host stores them as one text of JSON Lines: a header line, and then
// events of that header's session, any number of times.
import { LlmError } from '@deepseek-ai/dsh-llm';
import { KNOWN_SESSION_EVENT_TYPES, Session, decodeStorageRecord, packChunkRuns } from '@deepseek-ai/dsh-session';

/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { Settings } from './agents.js' */
/** @import { SessionEvent, SessionHeader } from '@deepseek-ai/dsh-session' */
/** @import { Transport } from './transport.js' */

/**
 * @typedef {object} Log
 * @property {SessionHeader} header
 * @property {{ events: readonly SessionEvent[] }} source The session itself, while it is live.
 * @property {number} stored How many of its events the host has.
 * @property {Conversation} conversation
 * @property {Settings} [startedUnder] The settings of the run that started it.
 * @property {Settings} [calledUnder] Those of its last model call.
 * @property {readonly object[]} [kept] The messages of that call, if the host has kept them.
 */

/** @type {Map<string, Log>} The log of each session in an open conversation. */
export const logs = new Map();

/** @param {Agent | undefined} agent */
export const settingsOf = (agent) => logs.get(String(agent?.session.id))?.conversation.settings;

export class Conversation {
  /** @type {Settings | undefined} Those of its latest prompt. */
  settings;
  /** Whether any of its turns has had an agent of the host's. The root's header stores this. */
  hadAgent = false;
  /** @type {Map<string, Log>} */
  #logs = new Map();
  /** The last append. Once one has failed, so do all that follow. */
  #appending = Promise.resolve();
  #transport;
  #isOneShot;

  /**
   * @param {Transport} transport
   * @param {string} id The root's.
   */
  constructor(transport, id) {
    this.#transport = transport;
    this.id = id;
    this.#isOneShot = /^oneshot-[A-Z2-7]{26}$/.test(id); // as NewOneShotID makes them in Go
  }

  /** The root's log, unless its session has yet to be created. */
  get root() {
    return this.#logs.get(this.id);
  }

  /**
   * Returns the log of one of its sessions, with a new header.
   * @param {SessionHeader} header
   */
  log(header) {
    const log = this.#logs.get(header.id) ?? { header, source: { events: [] }, stored: 0, conversation: this };
    this.#logs.set(header.id, log);
    if (!logs.has(header.id)) logs.set(header.id, log);
    return Object.assign(log, { header });
  }

  /** Reports whether the latest prompt's run is waiting for subagents of its own. */
  waitsForSubagents() {
    const isAwaited = (/** @type {Log} */ log) => log !== this.root && log.source instanceof Session && log.startedUnder === this.settings;
    return !this.settings?.firstIdle && [...this.#logs.values()].some(isAwaited);
  }

  /** @param {string} cwd */
  move(cwd) {
    for (const log of this.#logs.values()) log.header = { ...log.header, cwd };
  }

  /** Resolves once the host has stored every event so far. A one-shot run's are never stored. */
  flush() {
    if (this.#isOneShot) return this.#appending;
    return (this.#appending = this.#appending.then(() => this.#append()));
  }

  async #append() {
    let text = '';
    for (const log of this.#logs.values()) {
      const events = log.source.events.slice(log.stored);
      log.stored += events.length;
      if (events.length === 0) continue;
      const header = { type: 'session', ...log.header, hadAgent: (log === this.root && this.hadAgent) || undefined };
      for (const line of [header, ...packChunkRuns(events)]) text += `${JSON.stringify(line)}\n`;
    }
    if (text === '') return;
    await this.#transport.request('host/append', { sessionId: this.id, cwd: this.root?.header.cwd, text }).catch((error) => {
      throw new LlmError(`the turn was not stored: ${error.message}`, 'STORE');
    });
  }

  /** Reads what the host has stored. */
  async load() {
    const decoder = new TextDecoder();
    /** @type {SessionEvent[]} */
    let events = [];
    let partialLine = '';
    for await (const piece of this.#transport.stream('host/log', { sessionId: this.id })) {
      const lines = decoder.decode(Buffer.from(piece, 'base64'), { stream: true }).split('\n');
      lines[0] = partialLine + lines[0];
      partialLine = lines.pop() ?? '';
      for (const line of lines) events = this.#read(line, events);
    }
    if (this.#logs.size === 0) throw new Error(`session "${this.id}" not found`);
    if (!this.root || partialLine !== '') throw new Error('corrupt log: it is not whole');
    for (const log of this.#logs.values()) {
      addMissingCallIds(log.source.events);
      log.stored = log.source.events.length;
    }
  }

  /**
   * Adds a line to events, or returns the events of the session that it is the header of.
   * @param {string} line
   * @param {SessionEvent[]} events
   */
  #read(line, events) {
    try {
      const record = JSON.parse(line);
      if (record.type === 'session') {
        this.hadAgent ||= Boolean(record.hadAgent);
        delete record.type;
        delete record.hadAgent;
        return /** @type {SessionEvent[]} */ (this.log(record).source.events);
      }
      for (const event of decodeStorageRecord(record)) {
        if (!KNOWN_SESSION_EVENT_TYPES.has(event.type) && !event.ignorable) throw new TypeError('unknown type');
        events.push(event);
      }
      return events;
    } catch {
      throw new Error('corrupt log: a line is neither a header nor a known event'); // the cause could quote a prompt
    }
  }

  close() {
    for (const [id, log] of this.#logs) if (logs.get(id) === log) logs.delete(id);
  }
}

/**
 * Upstream's own adapter logged tool calls with no id, and upstream refuses to resume those.
 * A step logs its calls, and then their results, in the order of its message. The
 * ids depend only on the log, so they are the same at each load.
 * @param {readonly any[]} events
 */
function addMissingCallIds(events) {
  /** @type {string[]} */
  let calls = [];
  /** @type {string[]} */
  let results = [];
  for (const { type, seq, data } of events) {
    if (type === 'assistant/message') {
      /** @type {any[]} */
      const blocks = data.message.content.filter((/** @type {any} */ block) => block.type === 'tool-call' && !block.id);
      calls = blocks.map((block, i) => (block.id = `call-${seq}-${i}`));
      results = [...calls];
    } else if (type === 'tool/call' && !data.callId) {
      data.callId = calls.shift();
    } else if (type === 'tool/result' && !data.message.source.callId) {
      data.message.source.callId = data.message.content[0].toolCallId = results.shift();
    }
  }
}
