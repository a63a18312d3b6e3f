// Reads, forks and deletes the logs in dsh's home, and keeps one-shot sessions out of it.
import { rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';

const PAGE_SIZE = 100;
/** The event in which the plugin records a session's workspace, and whether it has had an agent. */
export const RECORD = 'plugin:troupe/session';
/** @type {Set<string>} The open sessions that get no log. */
export const oneShots = new Set();

/** @type {(ctx: Context) => Logs} */
export const logsOf = (ctx) => ctx.root.get('sessionPersistence');

/** The model can change dsh's working directory, so only the record says where it may work.
 * @type {(header: Header, events: LogEvent[]) => SessionRecord} */
export const recordOf = ({ cwd }, events) => ({ cwd, ...events.findLast(({ type }) => type === RECORD)?.data });

/** @type {(ctx: Context, header: Header) => Promise<number>} */
async function updatedAt(ctx, header) {
  const file = await stat(logsOf(ctx).locate(header).path).catch(() => undefined); // older formats have other names
  return Math.floor(file?.mtimeMs ?? header.createdAt);
}

/** Deletes a log and its subagents' logs, if it was last updated before the given time.
 * @type {(ctx: Context, id: string, before?: number) => Promise<boolean>} */
export async function deleteLog(ctx, id, before = Infinity) {
  const stored = await logsOf(ctx).stat(id);
  if (!stored) return false;
  const locked = await logsOf(ctx).open(id, 'write').catch((error) => {
    if (!/Corruption|Format/.test(error.name)) throw error; // a damaged log can still be deleted
  });
  try {
    if ((await updatedAt(ctx, stored.header)) > before) return false;
    const own = await locked?.read(locked.inheritedEventCount); // a fork leaves its source's subagents
    for (const { type, data } of own?.events ?? []) {
      if (type === 'subagent/catalog') await deleteLog(ctx, data.childId);
    }
    await rm(dirname(logsOf(ctx).locate(stored.header).path), { recursive: true });
    return true;
  } finally {
    await locked?.close();
  }
}

/** @type {(plugin: Plugin) => Methods} */
export function serveStore({ ctx, api }) {
  const logs = logsOf(ctx);
  const noLog = { append: async () => {}, close: async () => {} };
  ctx.provide('sessionPersistence', {
    create: async (header, options) => (oneShots.has(header.id) ? noLog : logs.create(header, options)),
    open: (id, access, options) => logs.open(id, access, options),
  });

  /** @param {string} id */
  async function read(id) {
    const log = await logs.open(id, 'read');
    const { events } = await log.read().finally(() => log.close());
    return { header: log.header, events };
  }

  return {
    async 'store/history'({ sessionId, from }) {
      const { events } = await read(sessionId);
      return { events: events.filter(({ surfaceOp }) => surfaceOp === 'append').slice(from, from + PAGE_SIZE) };
    },
    'store/record': ({ sessionId }) => read(sessionId).then(({ header, events }) => recordOf(header, events)),
    async 'store/fork'({ sessionId, forkId }) {
      const { header, events } = await read(sessionId);
      const last = events.findLast(({ type }) => type === 'turn/start' || type === 'turn/end');
      const inheritedEventCount = last?.type === 'turn/start' ? last.seq : events.length; // only finished turns
      const forkHeader = { ...header, id: forkId, createdAt: Date.now(), isSeeded: true };
      const log = await logs.create(forkHeader, { inheritedEventCount });
      await log.append(api.buildForkSeed(events, inheritedEventCount - 1)).finally(() => log.close());
    },
    'store/delete': async ({ sessionId, before }) => ({ deleted: await deleteLog(ctx, sessionId, before) }),
    async 'store/list'() {
      const sessions = [];
      for (const { header, sizeBytes } of await logs.list()) {
        if (!header.origin) sessions.push({ id: header.id, updated: await updatedAt(ctx, header), sizeBytes });
      }
      return { sessions };
    },
  };
}
