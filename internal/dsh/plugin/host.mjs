// The connection to Troupe.
import { roots } from './runs.mjs';

const MERGE_DELTAS_MS = 80;

/** Gives an error that Troupe knows by name as a result, since a JSON-RPC error would lose the name.
 * @param {Error} error */
function asRefusal(error) {
  if (!/^(Session|Refused)/.test(error.name)) throw error;
  return { refused: error.name, message: error.message };
}

/** Serves each session's requests in order.
 * @type {(Transport: TransportClass, serve: (method: string, params: Params) => Promise<unknown>) => Host} */
export function connect(Transport, serve) {
  let lastFrame = ''; // the only place where dsh's transport shows a request's id
  const transport = new Transport(process.stdin, { write: (frame) => process.stdout.write((lastFrame = frame)) });
  const latestBySession = new Map();
  transport.onRequest(async (method, params) => {
    const { sessionId } = params;
    const result = Promise.allSettled([latestBySession.get(sessionId)]).then(() => serve(method, params));
    if (sessionId) latestBySession.set(sessionId, result);
    try {
      return (await result.catch(asRefusal)) ?? {};
    } finally {
      if (latestBySession.get(sessionId) === result) latestBySession.delete(sessionId);
    }
  });
  transport.start();
  return {
    notify: (method, params) => transport.notify(method, params),
    request(method, params, signal) {
      signal?.throwIfAborted();
      const response = transport.request(method, params, signal);
      const withdrawal = JSON.stringify({ jsonrpc: '2.0', id: JSON.parse(lastFrame).id, method: 'host/withdraw' });
      return response.finally(() => signal?.aborted && process.stdout.write(`${withdrawal}\n`));
    },
  };
}

/** Adds the model's deltas to the stock notifications. The first goes at once, and later ones are merged.
 * @type {(ctx: Context, host: Host) => Pick<Host, 'notify'>} */
export function withDeltas(ctx, host) {
  /** @type {Map<string, Delta & { timer: NodeJS.Timeout }>} */
  const heldBySession = new Map();
  /** @type {(sessionId: string, delta: Delta) => void} */
  function send(sessionId, { type, text }) {
    host.notify('session.event', { sessionId, event: { type: 'assistant/chunk', data: { chunk: { type, text } } } });
  }
  /** @param {string} sessionId */
  function release(sessionId) {
    const held = heldBySession.get(sessionId);
    heldBySession.delete(sessionId);
    clearTimeout(held?.timer);
    if (held?.text) send(sessionId, held);
  }

  ctx.on('agent/assistant-stream', ({ agent: { id }, frame: { chunk } }) => {
    if (chunk?.type !== 'text-delta' && chunk?.type !== 'reasoning-delta') return;
    const held = heldBySession.get(id);
    if (held?.type === chunk.type) {
      held.text += chunk.text;
    } else if (chunk.text) {
      release(id);
      send(id, chunk);
      heldBySession.set(id, { type: chunk.type, text: '', timer: setTimeout(release, MERGE_DELTAS_MS, id) });
    }
  });
  return {
    notify(method, params) {
      release(params.sessionId);
      if (params.status === 'idle' && roots.has(params.sessionId)) return; // a root is idle only when its run ends
      host.notify(method, params);
    },
  };
}
