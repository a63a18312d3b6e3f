// Reads, forks and deletes the logs in dsh's home, and keeps one-shot sessions out of it.
import { rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';

const PAGE = 100;
const isMessage = (/** @type {LogEvent} */ event) => event.surfaceOp === 'append';
/** The event in which the plugin records a session's workspace, and whether it has had an agent. */
export const RECORD = 'plugin:troupe/session';
/** @type {Set<string>} The open sessions that get no log. */
export const oneShots = new Set();

/** The model can change dsh's working directory, so only the record says where it may work.
 * @type {(header: Header, events: LogEvent[]) => Recorded} */
export const recorded = (header, events) => ({ cwd: header.cwd, ...events.findLast(({ type }) => type === RECORD)?.data });

/** @type {(ctx: Context) => Logs} */
export const logsOf = (ctx) => ctx.root.get('sessionPersistence');

/** @type {(ctx: Context, header: Header) => Promise<number>} A log in an older format has another name, and counts from its creation. */
const updatedAt = (ctx, header) => stat(logsOf(ctx).locate(header).path).then((file) => Math.floor(file.mtimeMs), () => header.createdAt);

/** Deletes a log and its subagents' logs, if it was last updated before the given time.
 * @type {(ctx: Context, id: string, before?: number) => Promise<boolean>} */
export async function deleteLog(ctx, id, before = Infinity) {
  const stored = await logsOf(ctx).stat(id);
  if (!stored) return false;
  const lock = await logsOf(ctx).open(id, 'write').catch((error) => (/Corruption|Format/.test(error.name) ? undefined : Promise.reject(error)));
  try {
    if ((await updatedAt(ctx, stored.header)) > before) return false;
    const own = lock ? (await lock.read(lock.inheritedEventCount)).events : []; // a fork shares no subagent
    for (const { type, data } of own) if (type === 'subagent/catalog') await deleteLog(ctx, data.childId);
    return await rm(dirname(logsOf(ctx).locate(stored.header).path), { recursive: true }).then(() => true);
  } finally {
    await lock?.close();
  }
}

/** @type {(plugin: Plugin) => Methods} */
export function serveStore({ ctx, api }) {
  const noLog = { append: async () => {}, close: async () => {} };
  ctx.provide('sessionPersistence', {
    create: async (header, options) => (oneShots.has(header.id) ? noLog : logsOf(ctx).create(header, options)),
    open: (id, access, options) => logsOf(ctx).open(id, access, options),
  });

  /** @type {(id: string) => Promise<{ header: Header, events: LogEvent[] }>} */
  async function read(id) {
    const log = await logsOf(ctx).open(id, 'read');
    return { header: log.header, ...(await log.read().finally(() => log.close())) };
  }

  return {
    'store/history': async ({ sessionId, from }) => ({ events: (await read(sessionId)).events.filter(isMessage).slice(from, from + PAGE) }),
    'store/record': ({ sessionId }) => read(sessionId).then(({ header, events }) => recorded(header, events)),
    async 'store/fork'({ sessionId, forkId }) {
      const { header, events } = await read(sessionId);
      const lastTurn = events.findLast(({ type }) => type === 'turn/start' || type === 'turn/end');
      const inheritedEventCount = lastTurn?.type === 'turn/start' ? lastTurn.seq : events.length;
      const log = await logsOf(ctx).create({ ...header, id: forkId, createdAt: Date.now(), isSeeded: true }, { inheritedEventCount });
      await log.append(api.buildForkSeed(events, inheritedEventCount - 1)).finally(() => log.close());
    },
    'store/delete': async ({ sessionId, before }) => ({ deleted: await deleteLog(ctx, sessionId, before) }),
    async 'store/list'() {
      const logs = (await logsOf(ctx).list()).filter(({ header }) => !header.origin);
      return { sessions: await Promise.all(logs.map(async ({ header, sizeBytes }) => ({ id: header.id, updated: await updatedAt(ctx, header), sizeBytes }))) };
    },
  };
}
