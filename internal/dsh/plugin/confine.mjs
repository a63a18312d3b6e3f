// Confines dsh's files and processes to the policy of the session that uses them. Package sandbox computes the policy.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { copyFile, rm, writeFile } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { api, ctx, request } from './dsh.mjs';
import { rootOf } from './runs.mjs';

const O_PATH = 0o10000000;
/** @type {(roots: string[], path: string) => boolean} */
const contain = (roots, path) => roots.some((root) => join(path, sep).startsWith(join(root, sep)));

/** Holds a file open, so that `key` leads to `real` even if a command then swaps in a symlink. @param {string} path */
function pin(path) {
  if (process.platform !== 'linux') return { key: path, real: fs.realpathSync.native(path), [Symbol.dispose]() {} };
  const fd = fs.openSync(path, O_PATH);
  const key = `/proc/self/fd/${fd}`;
  return { key, real: fs.readlinkSync(key), [Symbol.dispose]: () => fs.closeSync(fd) };
}

/** Wraps a command in bwrap. enter.sh checks each mount's identity. @type {(spec: Params, bwrap: Bwrap) => Params} */
function inBwrap({ argv, cwd }, bwrap) {
  const program = [process.execPath, `${process.execPath}-rg`].filter((path) => path === argv[0]); // workflow or grep
  const binds = [...bwrap.binds, ...program.map((path) => ({ option: '--ro-bind', path, target: path }))];
  const mounts = [], identities = [];
  for (const { option, path, target } of binds) {
    try {
      using file = pin(path);
      if (file.real !== path) continue;
      const { dev, ino } = fs.statSync(file.key, { bigint: true });
      mounts.push(option, path, target);
      identities.push(target, `${dev}:${ino}`);
    } catch (error) { if (fs.existsSync(path)) throw error; }
  }
  return { argv: [...bwrap.before, ...mounts, '--chdir', cwd, ...bwrap.after, ...identities, '--', ...argv], cwd: '/' };
}

/** Provides the services fs, subprocess, sandboxPolicy and spillStore. */
export async function confine() {
  const { FsError, LocalFileSystem, LocalSubprocessRuntime } = api;
  /** With this code, dsh passes over a skill or an AGENTS.md that is out of reach. @type {(why: string) => never} */
  const refuse = (why) => { throw new FsError(why, 'FS_NOT_FOUND'); };
  const current = (agent = ctx.agents.currentInitiator()) => rootOf(agent)?.sandbox ?? refuse('no sandbox applies');
  /** @type {(access: 'read' | 'write', path: string) => boolean} */
  const check = (access, path) => contain(current()[access], path) || refuse(current().refusals[access]);

  /** @type {(target: Params, read: (pinned: Params) => any) => Promise<any>} */
  async function reading(target, read) {
    if (!fs.existsSync(target.targetKey)) refuse(`cannot read "${target.displayPath}": not found`);
    using file = pin(target.targetKey);
    check('read', file.real);
    return await read({ ...target, targetKey: file.key });
  }

  class Files extends LocalFileSystem {
    /** A folder that is out of reach seems not to exist, so that no session moves into it. @type {Override} */
    async stat(target, signal) {
      const info = await super.stat(target, signal);
      const policy = rootOf(ctx.agents.currentInitiator())?.sandbox;
      if (!policy || info?.type !== 'directory' || target.targetKey === policy.workDir) return info;
      return contain(policy.read, target.targetKey) ? info : undefined;
    }
    /** @param {Params} target @param {AbortSignal} signal */
    async *streamText(target, signal) {
      using file = await reading(target, ({ targetKey }) => pin(targetKey));
      yield* await super.streamText({ ...target, targetKey: file.key }, signal);
    }
    /** dsh changes a file in several steps, by path. So it gets a copy that no command can touch. @type {Override} */
    async changeCopy(target, copy, seen, change) {
      if (fs.existsSync(target.targetKey)) await reading(target, async (file) => {
        const { type, version } = await super.stat(file);
        if (type !== 'file') refuse(`cannot write "${target.displayPath}": not a regular file`);
        await copyFile(file.targetKey, copy.targetKey);
        if (seen?.version === version) seen = { ...seen, version: (await super.stat(copy)).version };
      });
      const outcome = await change(copy, seen);
      await request('file/replace', { sessionId: current().sessionId, path: target.targetKey, copy: copy.targetKey });
      return { ...outcome, version: (await super.stat(target))?.version ?? outcome.version };
    }
  }
  for (const name of ['readText', 'readBytes', 'readByteRange', 'listDir']) {
    Files.prototype[name] = /** @type {Override} */ (function (target, ...rest) {
      return reading(target, (file) => LocalFileSystem.prototype[name].call(this, file, ...rest));
    });
  }
  for (const name of ['writeText', 'editText']) {
    Files.prototype[name] = /** @type {Override} */ (async function (target, content, seen, signal) {
      check('write', target.targetKey);
      /** @type {Override} */
      const change = (file, seen) => LocalFileSystem.prototype[name].call(this, file, content, seen, signal);
      if (!current().bwrap) return change(target, seen);
      const copy = { ...target, targetKey: join(current().output, randomUUID()) };
      const changed = this.withLock(target.targetKey, () => this.changeCopy(target, copy, seen, change));
      return changed.finally(() => rm(copy.targetKey, { force: true }));
    });
  }

  /** Gives a process the policy's variables, in place of dsh's own. @param {Params} spec */
  function confined(spec) {
    const policy = current();
    const env = Object.fromEntries(Object.keys(process.env).map((name) => [name, undefined]));
    for (const [name, value] of Object.entries({ ...policy.env, ...spec.env, ...policy.addedEnv })) {
      // A variable such as LD_PRELOAD must have no effect on bwrap itself. enter.sh takes the prefix off.
      env[policy.bwrap && /^[a-z_]\w*$/i.test(name) ? `TROUPE_ENV_${name}` : name] = value;
    }
    return { ...spec, env, ...(policy.bwrap && inBwrap(spec, policy.bwrap)) };
  }

  /** Has a cancel of the session end a process or a terminal. @param {Params} handle */
  function track(handle) {
    const running = rootOf(ctx.agents.currentInitiator())?.processes.add(handle);
    const forget = () => running?.delete(handle);
    handle.done.finally(() => handle.waitForExit?.()).then(forget, forget);
    return handle;
  }

  class Processes extends LocalSubprocessRuntime {
    spawn(/** @type {Params} */ spec) {
      this.internals = { spillDir: current().output };
      return track(super.spawn(confined(spec)));
    }
    async spawnTerminal(/** @type {Params} */ spec) {
      return track(await super.spawnTerminal(confined(spec)));
    }
  }

  // Without a defaultMode, no tool lets the model ask for more.
  ctx.provide('sandboxPolicy', {
    overrideOf() {},
    resolve({ session = ctx.agents.requireInitiator().session } = {}) {
      const { mode, workDir } = current(ctx.agents.get(session.id));
      return { mode, workspaceRoot: workDir, sessionId: session.id };
    },
  });
  ctx.provide('spillStore', {
    async saveText(/** @type {Params} */ { owner, content }) {
      const locator = join(current(ctx.agents.get(owner.sessionId)).output, `${randomUUID()}.txt`);
      await writeFile(locator, content);
      return { locator, bytes: Buffer.byteLength(content), retrievalHint: 'Read it in parts, or search it.' };
    },
  });
  ctx.systemPrompt.context({ name: 'sandbox', order: 0, text: ({ agent }) => rootOf(agent)?.sandbox?.notice ?? '' });
  await Promise.all([ctx.plugin(Files), ctx.plugin(Processes)]);
}
