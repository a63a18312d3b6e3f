// Reads, forks and deletes the logs in dsh's home, and keeps one-shot sessions out of it.
import { rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { api, ctx } from './dsh.mjs';

/** The event in which the host records a session's workspace, and whether it has had an agent. */
export const RECORD = 'plugin:troupe/session';
/** @type {Set<string>} The open sessions that get no log. */
export const oneShots = new Set();
export const logs = () => ctx.root.get('sessionPersistence');
/** @type {(header: Header, events: LogEvent[]) => object} */
export const recordOf = ({ cwd }, events) => ({ cwd, ...events.findLast(({ type }) => type === RECORD)?.data });

export function skipOneShots() {
  const noLog = { append: async () => {}, close: async () => {} };
  ctx.provide('sessionPersistence', {
    create: async (header, options) => (oneShots.has(header.id) ? noLog : logs().create(header, options)),
    open: (id, access, options) => logs().open(id, access, options),
  });
}

/** Deletes a log and its subagents' logs, if it was last updated before the given time. @param {string} id */
export async function deleteLog(id, before = Infinity) {
  const stored = await logs().stat(id);
  if (!stored) return false;
  const locked = await logs().open(id, 'write').catch((error) => {
    if (!/Corruption|Format/.test(error.name)) throw error; // a damaged log can still be deleted
  });
  try {
    const { path } = logs().locate(stored.header);
    const file = await stat(path).catch(() => undefined); // older formats have other names
    if (Math.floor(file?.mtimeMs ?? stored.header.createdAt) > before) return false;
    const own = await locked?.read(locked.inheritedEventCount); // a fork leaves its source's subagents
    for (const { type, data } of own?.events ?? []) if (type === 'subagent/catalog') await deleteLog(data.childId);
    await rm(dirname(path), { recursive: true });
    return true;
  } finally {
    await locked?.close();
  }
}

/** @param {string} id */
async function read(id) {
  const log = await logs().open(id, 'read');
  return { header: log.header, ...(await log.read().finally(() => log.close())) };
}

/** @type {Methods} */
export const storeMethods = {
  async 'store/read'({ sessionId, from, to }) {
    const { header, events } = await read(sessionId);
    const history = events.filter(({ surfaceOp }) => surfaceOp === 'append');
    return { ...recordOf(header, events), events: history.slice(from, to) };
  },
  async 'store/fork'({ sessionId, forkId }) {
    const { header, events } = await read(sessionId);
    const last = events.findLast(({ type }) => type === 'turn/start' || type === 'turn/end');
    const inheritedEventCount = last?.type === 'turn/start' ? last.seq : events.length; // only finished turns
    const forkHeader = { ...header, id: forkId, createdAt: Date.now(), isSeeded: true };
    const log = await logs().create(forkHeader, { inheritedEventCount });
    await log.append(api.buildForkSeed(events, inheritedEventCount - 1)).finally(() => log.close());
  },
  'store/delete': async ({ sessionId, before }) => ({ deleted: await deleteLog(sessionId, before) }),
  async 'store/list'() {
    const ofRoots = (await logs().list()).filter(({ header }) => !header.origin);
    return ofRoots.map(({ header, sizeBytes }) => ({ ...header, sizeBytes, path: logs().locate(header).path }));
  },
};
