// JSON-RPC on stdio. Beyond upstream's transport, a request to the host can be
// withdrawn, can be answered with a stream of items, and is sent in parts if it is large.

/**
 * @typedef {Record<string, unknown>} Params
 * @typedef {{ id?: string | number, method?: string, params?: any, result?: any, error?: { message: string } }} Frame
 */

/** In characters. Other sessions' frames go between the parts of a larger request. */
const PART_LENGTH = 128 * 1024;
/** In characters: what a pipe holds. The host can start on that much while more is written. */
const BATCH_LENGTH = 64 * 1024;
const CLOSED = 'the connection to the host is closed';

export class Transport {
  /** @type {Map<unknown, (frame: Frame) => void>} What to do with the frames that answer each request. */
  #pending = new Map();
  #lastId = 0;
  #closed = false;
  #partialLine = '';
  /** The frames of this turn of the event loop. They go in one write, which wakes the host once. */
  #unwritten = '';
  #input;
  #output;
  #serve;

  /**
   * @param {import('node:stream').Readable} input
   * @param {import('node:stream').Writable} output
   * @param {(method: string, params: Params) => Promise<unknown>} serve Answers the host's requests.
   */
  constructor(input, output, serve) {
    this.#input = input;
    this.#output = output;
    this.#serve = serve;
  }

  start() {
    this.#input.setEncoding('utf8').on('data', this.#read);
    this.#output.on('drain', this.#resume);
    process.on('exit', this.#writeBatch);
  }

  /** Fails the pending requests, and all later ones: the host may be gone. */
  close() {
    this.#input.off('data', this.#read);
    this.#output.off('drain', this.#resume);
    this.#closed = true;
    for (const deliver of this.#pending.values()) deliver({ error: { message: CLOSED } });
  }

  /**
   * @param {string} method
   * @param {object} [params]
   */
  notify(method, params) {
    this.#write({ method, params });
  }

  /** Resolves once all that was written has left this process. */
  flush() {
    this.#writeBatch();
    return new Promise((resolve) => this.#output.write('', resolve));
  }

  /**
   * Sends a request that the host answers without items.
   * @param {Parameters<Transport['stream']>} args
   */
  async request(...args) {
    return (await this.stream(...args).next()).value;
  }

  /**
   * Sends a request about a session. It yields the items that the host sends, and returns the result.
   * @param {string} method
   * @param {Params & { sessionId: string | undefined }} params
   * @param {AbortSignal} [signal] Withdraws the request.
   * @returns {AsyncGenerator<any, any>}
   */
  async *stream(method, params, signal) {
    signal?.throwIfAborted();
    if (this.#closed) throw new Error(CLOSED);
    const id = ++this.#lastId;
    /** @type {Frame[]} */
    const frames = [];
    let wake = () => {};
    this.#pending.set(id, (frame) => {
      frames.push(frame);
      wake();
    });
    const withdraw = () => {
      if (this.#pending.delete(id)) this.#write({ id, method: 'host/withdraw' });
      wake();
    };
    signal?.addEventListener('abort', withdraw);
    try {
      await this.#send(id, method, params);
      for (;;) {
        signal?.throwIfAborted();
        const frame = frames.shift();
        if (!frame) await new Promise((resolve) => (wake = () => resolve(undefined)));
        else if (frame.method) yield frame.params;
        else if (frame.error) throw new Error(frame.error.message);
        else return frame.result;
      }
    } finally {
      signal?.removeEventListener('abort', withdraw);
      withdraw();
    }
  }

  /**
   * @param {number} id
   * @param {string} method
   * @param {Params} params
   */
  async #send(id, method, params) {
    let text = JSON.stringify(params);
    if (text.length > PART_LENGTH) {
      for (let from = 0, to; from < text.length; from = to) {
        to = from + PART_LENGTH;
        if (/[\ud800-\udbff]/.test(text.charAt(to - 1))) to++; // keep a surrogate pair in one part
        this.#write({ id, method: 'host/part', params: text.slice(from, to) });
        await this.flush();
        await new Promise(setImmediate);
        if (!this.#pending.has(id)) return;
      }
      text = JSON.stringify({ sessionId: params.sessionId });
    }
    this.#writeLine(`{"jsonrpc":"2.0","id":${id},"method":"${method}","params":${text}}\n`);
  }

  /** @param {Frame} frame */
  #write(frame) {
    this.#writeLine(`${JSON.stringify({ jsonrpc: '2.0', ...frame })}\n`);
  }

  /** @param {string} line */
  #writeLine(line) {
    if (this.#unwritten === '') setImmediate(this.#writeBatch);
    this.#unwritten += line;
    if (this.#unwritten.length >= BATCH_LENGTH) this.#writeBatch();
  }

  #writeBatch = () => {
    // While the host is behind, take no more work from it, or a burst of prompts would pile its output up here.
    if (this.#unwritten !== '' && !this.#output.write(Buffer.from(this.#unwritten))) this.#input.pause();
    this.#unwritten = '';
  };

  #resume = () => this.#input.resume();

  /** @param {string} chunk */
  #read = (chunk) => {
    const lines = chunk.split('\n');
    lines[0] = this.#partialLine + lines[0];
    this.#partialLine = lines.pop() ?? '';
    for (const line of lines) this.#receive(JSON.parse(line));
  };

  /** @param {Frame} frame */
  #receive(frame) {
    const { id, method, params } = frame;
    if (method === undefined || method === 'host/item') {
      this.#pending.get(id)?.(frame);
      if (method === undefined) this.#pending.delete(id);
    } else if (id !== undefined) {
      this.#serve(method, params ?? {}).then(
        (result) => this.#write({ id, result }),
        (error) => this.#write(/** @type {Frame} */ ({ id, error: { code: -32603, message: String(error?.message ?? error) } })),
      );
    }
  }
}
