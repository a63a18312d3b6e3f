// The connection to Troupe.
import { roots } from './runs.mjs';

const HOLD_MS = 80;

/** Serves each session's requests in order. dsh's errors about logs become results, by name.
 * @type {(Transport: any, serve: (method: string, params: Params) => Promise<unknown>) => Host} */
export function connect(Transport, serve) {
  let lastFrame = ''; // the only place where upstream's transport shows a request's id
  const transport = new Transport(process.stdin, { write: (/** @type {string} */ frame) => process.stdout.write((lastFrame = frame)) });
  /** @type {Map<string, Promise<unknown>>} */
  const lastRequests = new Map();
  transport.onRequest((/** @type {string} */ method, /** @type {Params} */ params) => {
    const result = Promise.allSettled([lastRequests.get(params.sessionId)]).then(async () => (await serve(method, params)) ?? {});
    if (params.sessionId) lastRequests.set(params.sessionId, result);
    return result.finally(() => lastRequests.get(params.sessionId) === result && lastRequests.delete(params.sessionId))
      .catch((error) => (/^Session|^Refused/.test(error.name) ? { refused: error.name, message: error.message } : Promise.reject(error)));
  });
  transport.start();
  return {
    notify: (method, params) => transport.notify(method, params),
    request(method, params, signal) {
      signal?.throwIfAborted();
      const [response, { id }] = [transport.request(method, params, signal), JSON.parse(lastFrame)];
      return response.finally(() => signal?.aborted && process.stdout.write(`${JSON.stringify({ jsonrpc: '2.0', id, method: 'host/withdraw' })}\n`));
    },
  };
}

/** Adds the model's deltas to the stock notifications. The first goes at once, and later ones are merged.
 * @type {(ctx: Context, host: Host) => Pick<Host, 'notify'>} */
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
