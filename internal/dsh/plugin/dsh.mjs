// What the plugin's files share: dsh's context and exports, and the connection to Troupe. A process has one of each.
const PACKAGES = ['cordis-plugin-loader', 'dsh-attachment', 'dsh-fs', 'dsh-fs-local', 'dsh-llm', 'dsh-llm-deepseek',
  'dsh-sdk-jsonrpc-server', 'dsh-session', 'dsh-subprocess-local'];
const EXPORTS = ['admitEncodedImages', 'appendPluginRecord', 'buildForkSeed', 'createUserMessage', 'FsError',
  'HarnessSdkJsonRpcServer', 'interpolate', 'LlmError', 'LocalFileSystem', 'LocalSubprocessRuntime',
  'registerDeepSeekProvider', 'resolveAdapterOptions'];

export const api = /** @type {Api} */ ({});
/** @type {Context} */
export let ctx;
/** @type {Transport} */
export let transport;
let lastFrame = ''; // the only place where dsh's transport shows a request's id

/** Sets ctx and fills api. It fails if this version of dsh lacks an export. @param {Context} context */
export async function load(context) {
  ctx = context;
  const packages = await Promise.all(PACKAGES.map((name) => ctx.loader.import(`@deepseek-ai/${name}`)));
  for (const name of EXPORTS) {
    api[name] = packages.find((exported) => exported[name])?.[name];
    if (!api[name]) throw new Error(`it lacks the export ${name}`);
  }
}

/** Serves each session's requests in order. All errors get one code, so the message has the name. @type {Connect} */
export function connect({ JsonRpcLineTransport }, serve) {
  transport = new JsonRpcLineTransport(process.stdin, { write: (frame) => process.stdout.write((lastFrame = frame)) });
  const latestBySession = new Map();
  transport.onRequest((method, params) => {
    const { sessionId } = params;
    const result = Promise.allSettled([latestBySession.get(sessionId)])
      .then(async () => (await serve(method, params)) ?? {})
      .catch((error) => Promise.reject(new Error(`${error.name}: ${error.message}`)))
      .finally(() => latestBySession.get(sessionId) === result && latestBySession.delete(sessionId));
    if (sessionId) latestBySession.set(sessionId, result);
    return result;
  });
  transport.start();
}

/** Sends a request, and withdraws it if the signal aborts. @type {Requester} */
export function request(method, params, signal) {
  signal?.throwIfAborted();
  const response = transport.request(method, params, signal);
  const withdrawal = JSON.stringify({ jsonrpc: '2.0', id: JSON.parse(lastFrame).id, method: 'host/withdraw' });
  return response.finally(() => signal?.aborted && process.stdout.write(`${withdrawal}\n`));
}
