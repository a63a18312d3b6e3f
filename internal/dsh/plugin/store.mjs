// Reads, forks and deletes the logs in dsh's home, and keeps one-shot sessions out of it.
import { rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';

/** The event in which the plugin records a session's workspace, and whether it has had an agent. */
export const RECORD = 'plugin:troupe/session';
/** @type {Set<string>} The open sessions that get no log. */
export const oneShots = new Set();

/** @type {Record<string, string>} */
const REFUSALS = {
  SessionPersistenceNotFoundError: 'missing',
  SessionAlreadyOwnedError: 'locked',
  SessionAlreadyExistsError: 'exists',
  SessionPersistenceCorruptionError: 'damaged',
  SessionFormatUnsupportedError: 'damaged',
  Unsupported: 'unsupported',
};

/** Turns an error that the host expects into a result. @param {Error} error */
export function refusalOf(error) {
  if (!REFUSALS[error.name]) throw error;
  return { refused: REFUSALS[error.name], message: error.message };
}

/** The model can change dsh's working directory, so only the record says where it may work. @type {(header: Header, events: LogEvent[]) => Recorded} */
export const recorded = (header, events) => ({ cwd: header.cwd, ...events.findLast(({ type }) => type === RECORD)?.data });

/** @param {Context} ctx */
export const logsOf = (ctx) => ctx.root.get('sessionPersistence');

/** Deletes a log, and those of the subagents that it names. @type {(ctx: Context, id: string) => Promise<void>} */
export async function deleteLog(ctx, id) {
  const stored = await logsOf(ctx).stat(id);
  if (!stored) return;
  const lock = await logsOf(ctx).open(id, 'write').catch((/** @type {Error} */ error) => (REFUSALS[error.name] === 'damaged' ? undefined : Promise.reject(error)));
  try {
    const own = lock ? (await lock.read(lock.inheritedEventCount)).events : []; // a fork shares no subagent
    for (const { type, data } of own) if (type === 'subagent/catalog') await deleteLog(ctx, data.childId);
    await rm(dirname(logsOf(ctx).locate(stored.header).path), { recursive: true, force: true });
  } finally {
    await lock?.close();
  }
}

/** @type {(plugin: Plugin) => Methods} */
export function serveStore({ ctx, api }) {
  const noLog = { append: async () => {}, close: async () => {} };
  ctx.provide('sessionPersistence', {
    create: async (/** @type {Header} */ header, /** @type {object} */ options) => (oneShots.has(header.id) ? noLog : logsOf(ctx).create(header, options)),
    open: (/** @type {unknown[]} */ ...args) => logsOf(ctx).open(...args),
  });

  /** @type {(id: string) => Promise<{ header: Header, events: LogEvent[] }>} */
  async function read(id) {
    const log = await logsOf(ctx).open(id, 'read');
    return { header: log.header, ...(await log.read().finally(() => log.close())) };
  }

  return {
    async 'store/history'({ sessionId }) {
      const { events } = await read(sessionId);
      return { events: events.filter((event) => event.surfaceOp === 'append').map((event) => ({ ...event, data: { ...event.data, stream: undefined } })) };
    },
    'store/record': ({ sessionId }) => read(sessionId).then(({ header, events }) => recorded(header, events)),
    async 'store/fork'({ sessionId, forkId }) {
      const { header, events } = await read(sessionId);
      const lastTurn = events.findLast(({ type }) => type === 'turn/start' || type === 'turn/end');
      const inheritedEventCount = lastTurn?.type === 'turn/start' ? lastTurn.seq : events.length;
      const log = await logsOf(ctx).create({ ...header, id: forkId, createdAt: Date.now(), isSeeded: true }, { inheritedEventCount });
      await log.append(api.buildForkSeed(events, inheritedEventCount - 1)).finally(() => log.close());
    },
    'store/delete': ({ sessionId }) => deleteLog(ctx, sessionId),
    async 'store/list'() {
      const sessions = [];
      for (const { header, sizeBytes: bytes } of await logsOf(ctx).list()) {
        const file = await stat(logsOf(ctx).locate(header).path).catch(() => undefined); // a log in an older format has another name
        if (header.origin !== 'subagent') sessions.push({ id: header.id, updated: Math.floor(file?.mtimeMs ?? header.createdAt), bytes });
      }
      return { sessions };
    },
  };
}
