// The log store: upstream's, but it also opens a log in which a tool call has no id.
// Upstream's own adapter wrote those, and upstream refuses to resume them.
import { JsonlSessionPersistence } from '@deepseek-ai/dsh-session-persistence-jsonl';

export default class Logs extends JsonlSessionPersistence {
  /** @type {JsonlSessionPersistence['loadStored']} */
  async loadStored(id, signal) {
    const stored = await super.loadStored(id, signal);
    if (stored) addMissingCallIds(stored.events);
    return stored;
  }
}

/**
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
