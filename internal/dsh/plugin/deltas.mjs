// Adds the model's deltas to the stock notifications. The first goes at once, and later ones are merged.
import { roots } from './runs.mjs';

const HOLD_MS = 80;

/** @type {(ctx: Context, host: Host) => Pick<Host, 'notify'>} */
export function withDeltas(ctx, host) {
  /** @type {Map<string, { type: string, text: string, timer: NodeJS.Timeout }>} */
  const held = new Map();
  /** @type {(sessionId: string, type: string, text: string) => void} */
  const send = (sessionId, type, text) => host.notify('session.event', { sessionId, event: { type: 'assistant/chunk', data: { chunk: { type, text } } } });
  /** @param {string} sessionId */
  function release(sessionId) {
    const delta = held.get(sessionId);
    held.delete(sessionId);
    clearTimeout(delta?.timer);
    if (delta?.text) send(sessionId, delta.type, delta.text);
  }

  ctx.on('agent/assistant-stream', ({ agent: { id }, frame: { chunk } }) => {
    if (!chunk?.text || (chunk.type !== 'text-delta' && chunk.type !== 'reasoning-delta')) return;
    const delta = held.get(id);
    if (delta?.type === chunk.type) return void (delta.text += chunk.text);
    release(id);
    send(id, chunk.type, chunk.text);
    held.set(id, { type: chunk.type, text: '', timer: setTimeout(release, HOLD_MS, id) });
  });
  return {
    notify(method, params) {
      release(params.sessionId);
      if (params.status !== 'idle' || !roots.has(params.sessionId)) host.notify(method, params); // a root is idle only when its run ends
    },
  };
}
