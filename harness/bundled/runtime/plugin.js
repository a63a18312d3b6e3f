// The SDK protocol, plus resume, cancel, close and flush. The stock server
// still does the handshake and the notifications; Sessions owns the agents.
import { HarnessSdkJsonRpcServer } from '@deepseek-ai/dsh-sdk-jsonrpc-server';
import { JsonRpcLineTransport } from '@deepseek-ai/dsh-sdk-protocol';
import { removeStaleLogs } from './oneshots.js';
import { Sessions } from './sessions.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ContentBlock, ReasoningEffortId } from '@deepseek-ai/dsh-llm' */
/** @import { InitializeParams } from '@deepseek-ai/dsh-sdk-protocol' */
/** @typedef {Record<string, unknown>} Params */

export const name = 'troupe';
export const inject = ['agents', 'sessions', 'sessionPersistence'];

/**
 * @param {Context} ctx
 * @param {{ root: string, exit: () => void }} config
 */
export function apply(ctx, { root, exit }) {
  const transport = new JsonRpcLineTransport(process.stdin, process.stdout);
  const stock = new HarnessSdkJsonRpcServer(ctx, transport);
  /** @type {Sessions | undefined} */
  let sessions;

  /** @param {InitializeParams & { reasoningEffort?: ReasoningEffortId }} params */
  async function initialize(params) {
    if (sessions) throw new Error('initialize was already called');
    const result = await stock.initialize(params);
    const { cwd, provider, model, maxTokens, reasoningEffort } = params;
    if (reasoningEffort) ctx.on('agent/request', async (_, next) => ({ ...(await next()), reasoningEffort }));
    sessions = new Sessions(ctx, cwd, { provider, model, ...(maxTokens && { maxTokens }) });
    removeStaleLogs(ctx, root).catch((error) => console.error('removing stale one-shot logs:', error));
    return { ...result, sessionCapabilities: { resume: true, cancel: true, close: true, flush: true } };
  }

  /** @type {Record<string, (sessions: Sessions, id: string, params: Params) => Promise<object | void>>} */
  const methods = {
    'session/prompt': (s, id, { contentBlocks }) => {
      if (!Array.isArray(contentBlocks)) throw new TypeError('contentBlocks is not an array');
      return s.prompt(id, /** @type {ContentBlock[]} */ (contentBlocks));
    },
    'session/resume': (s, id) => s.resume(id),
    'session/cancel': (s, id) => s.cancel(id),
    'session/close': (s, id) => s.close(id),
    'session/flush': (s, id) => s.flush(id),
    'session/working-directory/set': (s, id, { path }) => s.setDirectory(id, String(path)),
  };

  transport.onRequest(async (method, params) => {
    if (method === 'initialize') return initialize(/** @type {InitializeParams} */ (/** @type {unknown} */ (params)));
    if (method === 'shutdown') {
      await sessions?.closeAll();
      setImmediate(() => transport.flush().then(exit, exit));
      return {};
    }
    if (!Object.hasOwn(methods, method)) return stock.handleRequest(method, params);
    const [open, id] = [sessions, params.sessionId];
    if (!open) throw new Error('initialize comes first');
    if (typeof id !== 'string' || id === '') throw new TypeError('sessionId is not a string');
    return (await open.enqueue(id, () => methods[method](open, id, params))) ?? {};
  });

  ctx.effect(() => {
    transport.start();
    return async () => {
      await sessions?.closeAll();
      await stock.shutdown();
      transport.close();
    };
  });
}
