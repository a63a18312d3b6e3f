// The SDK protocol, plus resume, cancel, close and flush. The stock server
// still does the handshake and the notifications; Sessions owns the agents.
import { HarnessSdkJsonRpcServer } from '@deepseek-ai/dsh-sdk-jsonrpc-server';
import { applySettings } from './agents.js';
import { requireAnswers } from './answers.js';
import { ContextWindow, recoverFromOverflow } from './context.js';
import { PROVIDER, registerHostModel } from './model.js';
import { Sessions } from './sessions.js';
import { protectSteering } from './steering.js';
import { registerHostTools } from './tools.js';
import { Transport } from './transport.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ContentBlock, ReasoningEffortId } from '@deepseek-ai/dsh-llm' */
/** @import { InitializeParams, JsonRpcTransportPeer } from '@deepseek-ai/dsh-sdk-protocol' */
/** @import { Settings } from './agents.js' */
/** @import { ToolSettings } from './composition.js' */
/** @import { Params } from './transport.js' */

export const name = 'troupe';
export const inject = ['agents', 'llm', 'sessions', 'sessionPersistence', 'systemPrompt', 'tools'];

/**
 * @param {Context} ctx
 * @param {{ tools: ToolSettings, exit: () => void }} config
 */
export function apply(ctx, { tools, exit }) {
  const transport = new Transport(process.stdin, process.stdout, serve);
  const stock = new HarnessSdkJsonRpcServer(ctx, /** @type {JsonRpcTransportPeer} */ (/** @type {unknown} */ (transport)));
  /** @type {Sessions | undefined} */
  let sessions;
  /** @type {Settings} Those of a prompt that brings none. */
  let defaults;

  /** @param {InitializeParams & { reasoningEffort?: ReasoningEffortId, contextWindow?: number, approvalRequests?: boolean, capabilities?: { userQuestions: boolean } }} params */
  async function initialize(params) {
    if (sessions) throw new Error('initialize was already called');
    const { cwd, provider, model, maxTokens, reasoningEffort, contextWindow } = params;
    const window = new ContextWindow(contextWindow, maxTokens);
    defaults = { window, approvals: params.approvalRequests, questions: params.capabilities?.userQuestions };
    recoverFromOverflow(ctx, PROVIDER);
    registerHostModel(ctx, transport, window); // second, so that its handler comes first, and keeps the host's own retries from the other
    await registerHostTools(ctx, transport, tools);
    const result = await stock.initialize(params);
    applySettings(ctx, transport, tools.names, reasoningEffort);
    requireAnswers(ctx, transport);
    protectSteering(ctx);
    sessions = new Sessions(ctx, transport, cwd, { provider, model, ...(maxTokens && { maxTokens }) });
    return { ...result, sessionCapabilities: { resume: true, cancel: true, close: true, flush: true, hosted: true } };
  }

  /** @type {Record<string, (sessions: Sessions, id: string, params: Params) => Promise<object | void>>} */
  const methods = {
    'session/prompt': (s, id, params) => {
      const settings = { ...defaults, .../** @type {Partial<Settings>} */ (params.settings) };
      if (settings.agent) settings.window = new ContextWindow(settings.agent.contextWindow, settings.agent.maxTokens);
      return s.prompt(id, textBlocks(params), settings);
    },
    'session/steer': (s, id, params) => s.steer(id, textBlocks(params)),
    'session/resume': (s, id) => s.resume(id),
    'session/cancel': (s, id) => s.cancel(id),
    'session/close': (s, id) => s.close(id),
    'session/flush': (s, id) => s.flush(id),
    'session/working-directory/set': (s, id, { path }) => s.setDirectory(id, String(path)),
  };

  /**
   * @param {string} method
   * @param {Params} params
   * @returns {Promise<unknown>}
   */
  async function serve(method, params) {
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
  }

  ctx.effect(() => {
    transport.start();
    return async () => {
      transport.close();
      await sessions?.closeAll();
      await stock.shutdown();
    };
  });
}

/**
 * @param {Params} params
 * @returns {ContentBlock[]}
 */
function textBlocks({ contentBlocks }) {
  if (!Array.isArray(contentBlocks)) throw new TypeError('contentBlocks is not an array');
  if (contentBlocks.some((block) => block?.type !== 'text')) throw new TypeError('this runtime takes only text blocks');
  return contentBlocks;
}
