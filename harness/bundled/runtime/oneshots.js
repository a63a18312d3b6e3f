// A one-shot run's logs are removed when it ends. Logs that a crash left behind are removed once they are a day old.
import { readdir, rm, rmdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { SessionHeader } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-session-persistence' */

const DAY = 24 * 60 * 60 * 1000;

/**
 * Matches the ids that NewOneShotID makes in Go.
 * @param {string} id
 */
export const isOneShot = (id) => /^oneshot-[A-Z2-7]{26}$/.test(id);

/**
 * Removes children before their parents, so that an interruption leaves no orphan.
 * @param {Context} ctx
 * @param {SessionHeader[]} headers Parents before children.
 */
export async function removeLogs(ctx, headers) {
  for (const header of headers.toReversed()) {
    const log = ctx.sessionPersistence.locate(header);
    if (log) await rm(dirname(log.path), { recursive: true, force: true });
  }
}

/** @param {string} path */
const isStale = (path) => stat(path).then(({ mtimeMs }) => Date.now() - mtimeMs > DAY, () => false);

/** @param {string} path */
const namesIn = (path) => readdir(path).catch(() => /** @type {string[]} */ ([]));

/**
 * @param {Context} ctx
 * @param {string} root The folder of all logs: a folder per working directory, and in it one per session.
 */
export async function removeStaleLogs(ctx, root) {
  /** @type {Map<string, string>} */
  const stale = new Map();
  for (const project of (await namesIn(root)).map((name) => join(root, name))) {
    const ids = await namesIn(project);
    if (ids.length === 0 && (await isStale(project))) await rmdir(project).catch(() => {}); // it fails if the folder is in use again
    for (const id of ids.filter(isOneShot)) {
      const folder = join(project, id);
      const parts = [folder, ...(await namesIn(folder)).map((name) => join(folder, name))];
      if ((await Promise.all(parts.map(isStale))).every(Boolean)) stale.set(id, folder);
    }
  }
  if (stale.size === 0) return;

  const children = Map.groupBy(await ctx.sessionPersistence.list(), (header) => String(header.parentSession));
  for (const [id, folder] of stale) {
    const descendants = new Set(children.get(id));
    for (const header of descendants) children.get(header.id)?.forEach((child) => descendants.add(child));
    await removeLogs(ctx, [...descendants]);
    await rm(folder, { recursive: true, force: true });
  }
}
