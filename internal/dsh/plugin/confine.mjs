// Confines dsh's files and processes to the policy of the session that uses them. Package sandbox computes the policy.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { copyFile, mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';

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

/** Wraps a command in bwrap. enter.sh checks each mount's identity. @type {(spec: Params, policy: Policy) => Params} */
function inBwrap({ argv, cwd }, { bwrap, read, write }) {
  if (!bwrap) return {};
  const program = [process.execPath, `${process.execPath}-rg`].filter((path) => path === argv[0]); // workflow or grep
  const mounts = [];
  const identities = [];
  for (const path of [...read, ...program].filter(fs.existsSync)) {
    using file = pin(path);
    if (file.real !== path) continue;
    const { dev, ino } = fs.statSync(file.key, { bigint: true });
    mounts.push(write.includes(path) ? '--dev-bind' : '--ro-bind', path, path);
    identities.push(path, `${dev}:${ino}`);
  }
  return { argv: [...bwrap.before, ...mounts, '--chdir', cwd, ...bwrap.after, ...identities, '--', ...argv], cwd: '/' };
}

/** Provides the services fs, subprocess, sandboxPolicy and spillStore. @type {Confine} */
export async function confine(ctx, policyOf) {
  const { FsError } = await ctx.loader.import('@deepseek-ai/dsh-fs');
  const { LocalFileSystem } = await ctx.loader.import('@deepseek-ai/dsh-fs-local');
  const { scrubbedParentEnv } = await ctx.loader.import('@deepseek-ai/dsh-subprocess');
  const { LocalSubprocessRuntime } = await ctx.loader.import('@deepseek-ai/dsh-subprocess-local');

  /** With this code, dsh passes over a skill or an AGENTS.md that is out of reach. @type {(why: string) => never} */
  const refuse = (why) => { throw new FsError(why, 'FS_NOT_FOUND'); };
  const current = (agent = ctx.agents.currentInitiator()) => policyOf(agent) ?? refuse('this caller has no sandbox');
  /** @type {(access: 'read' | 'write', path: string) => boolean} */
  const check = (access, path) => contain(current()[access], path) || refuse(current().refusals[access]);

  /** @type {(target: Params, read: (pinned: Params) => any) => Promise<any>} */
  async function reading(target, read) {
    if (!fs.existsSync(target.targetKey)) refuse(`cannot read "${target.displayPath}": not found`);
    using file = pin(target.targetKey);
    check('read', file.real);
    return await read({ ...target, targetKey: file.key });
  }

  /** @type {(path: string, create: (inPinnedFolder: string) => Promise<unknown>) => Promise<void>} */
  async function creating(path, create) {
    if (!fs.existsSync(dirname(path))) await creating(dirname(path), (folder) => mkdir(folder, { recursive: true }));
    using folder = pin(dirname(path));
    check('write', join(folder.real, basename(path)));
    await create(join(folder.key, basename(path)));
  }

  class Files extends LocalFileSystem {
    /** A folder that is out of reach seems not to exist, so that no session moves into it. @type {Override} */
    async stat(target, signal) {
      const info = await super.stat(target, signal);
      const policy = policyOf(ctx.agents.currentInitiator());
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
      await creating(target.targetKey, async (path) => {
        const temporary = join(dirname(path), `.${randomUUID()}.tmp`);
        await copyFile(copy.targetKey, temporary, fs.constants.COPYFILE_EXCL);
        await rename(temporary, path).finally(() => rm(temporary, { force: true }));
      });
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
    const env = Object.fromEntries(Object.keys(scrubbedParentEnv()).map((name) => [name, undefined]));
    for (const [name, value] of Object.entries({ ...policy.env, ...spec.env, ...policy.addedEnv })) {
      // A variable such as LD_PRELOAD must have no effect on bwrap itself. enter.sh takes the prefix off.
      env[policy.bwrap && /^[a-z_]\w*$/i.test(name) ? `TROUPE_ENV_${name}` : name] = value;
    }
    return { ...spec, env, ...inBwrap(spec, policy) };
  }

  const running = new Map(); // from a process or terminal to its policy's id
  /** @param {Params} handle */
  function track(handle) {
    running.set(handle, current().id);
    const forget = () => running.delete(handle);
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
  /** @param {{ agent?: Agent }} context */
  const notice = ({ agent }) => policyOf(agent)?.notice ?? '';
  ctx.systemPrompt.context({ name: 'sandbox', order: 0, text: notice });
  await Promise.all([ctx.plugin(Files), ctx.plugin(Processes)]);

  return {
    offers: (policy, tool) => !policy?.withheld.includes(tool),
    async stop(policy) {
      const handles = [...running.keys()].filter((handle) => running.get(handle) === policy?.id);
      await Promise.all(handles.flatMap((handle) => [handle.terminate(), handle.waitForExit?.()]));
    },
  };
}
