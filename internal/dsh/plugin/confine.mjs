// Confines dsh's files and processes to the policy of the session that uses them. Package sandbox computes the policy.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { copyFile, mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';

const O_PATH = 0o10000000;
/** What the user put in dsh's home for every session to read. */
const shared = ['skills', 'AGENTS.md'].map((name) => join(fs.realpathSync(process.env.DSH_HOME ?? '.'), name));

/** @type {(policy: Policy, access: 'read' | 'write', path: string) => boolean} */
function allows({ mode, read, write }, access, path) {
  const roots = access === 'write' ? write : [...write, ...read, ...shared];
  return mode === 'danger-full-access' || roots.some((root) => (path + sep).startsWith(root + sep));
}

/** Holds a file open, so that `targetKey` leads to the file at `real` even if a command then swaps in a symlink. */
function pin(/** @type {string} */ path) {
  if (process.platform !== 'linux') return { targetKey: path, real: fs.realpathSync.native(path), [Symbol.dispose]() {} };
  const fd = fs.openSync(path, O_PATH);
  return { targetKey: `/proc/self/fd/${fd}`, real: fs.readlinkSync(`/proc/self/fd/${fd}`), [Symbol.dispose]: () => fs.closeSync(fd) };
}

/** Returns the mounts of those paths that exist and have no symlink, each with the identity that enter.sh checks. */
const mountsOf = (/** @type {string} */ flag, /** @type {string[]} */ paths) => paths.filter(fs.existsSync).flatMap((path) => {
  using file = pin(path);
  const { dev, ino } = fs.statSync(file.targetKey, { bigint: true });
  return file.real === path ? [{ args: [flag, path, path], check: [path, `${dev}:${ino}`] }] : [];
});

/** Adds the policy's variables to a process, and bwrap if there is one. @type {(spec: Params, policy: Policy, inherited: string[]) => Params} */
function confined(spec, { bwrap, read, write, env, addedEnv }, inherited) {
  const unset = inherited.map((name) => [name, undefined]);
  const variables = Object.entries({ ...env, ...spec.env, ...addedEnv });
  if (!bwrap) return { ...spec, env: Object.fromEntries([...unset, ...variables]) };
  const program = [process.execPath, `${process.execPath}-rg`].filter((path) => path === spec.argv[0]); // of workflow, or grep and glob
  const mounts = [...mountsOf('--ro-bind', [...read, ...shared, ...program]), ...mountsOf('--dev-bind', write)];
  const [args, checks] = [mounts.flatMap((mount) => mount.args), mounts.flatMap((mount) => mount.check)];
  const argv = [...bwrap.before, ...args, '--chdir', spec.cwd, ...bwrap.after, ...checks, '--', ...spec.argv];
  // bwrap starts outside the sandbox, where a variable such as LD_PRELOAD must have no effect. enter.sh takes the prefix off.
  const prefixed = variables.map(([name, value]) => [name.replace(/^[a-z_]\w*$/i, 'TROUPE_ENV_$&'), value]);
  return { ...spec, argv, cwd: '/', env: Object.fromEntries([...unset, ...prefixed]) };
}

/** Provides fs, subprocess, spillStore and sandboxPolicy. @type {(ctx: any, policyOf: (agent?: Agent) => Policy | undefined) => Promise<Confinement>} */
export async function confine(ctx, policyOf) {
  const imports = ['fs', 'fs-local', 'subprocess', 'subprocess-local'].map((name) => ctx.loader.import(`@deepseek-ai/dsh-${name}`));
  const [{ FsError }, { LocalFileSystem }, { scrubbedParentEnv }, { LocalSubprocessRuntime }] = await Promise.all(imports);
  const inherited = Object.keys(scrubbedParentEnv());
  const running = new Map(); // from a process or terminal to its policy's id

  /** With the code of a missing file, dsh passes over a skill or an AGENTS.md that is out of reach. @returns {never} */
  function refuse(/** @type {string} */ message) { throw new FsError(message, 'FS_NOT_FOUND'); }
  const current = (agent = ctx.agents.currentInitiator()) => policyOf(agent) ?? refuse('this caller has no files or commands');

  function check(/** @type {'read' | 'write'} */ access, /** @type {string} */ path) {
    const setting = access === 'read' ? 'ReadPaths (--allow-read)' : 'WritePaths (--allow-write)';
    if (!allows(current(), access, path)) refuse(`the sandbox allows no ${access} of this path; the user can allow it with Sandbox.${setting}`);
  }

  /** @type {<T>(target: Params, read: (pinned: Params) => T) => Promise<Awaited<T>>} */
  async function reading(target, read) {
    using file = fs.existsSync(target.targetKey) ? pin(target.targetKey) : refuse(`cannot read "${target.displayPath}": not found`);
    check('read', file.real);
    return await read({ ...target, targetKey: file.targetKey });
  }

  /** @type {(path: string, create: (inPinnedFolder: string) => Promise<unknown>) => Promise<void>} */
  async function creating(path, create) {
    if (!fs.existsSync(dirname(path))) await creating(dirname(path), (folder) => mkdir(folder, { recursive: true }));
    using folder = pin(dirname(path));
    check('write', join(folder.real, basename(path)));
    await create(join(folder.targetKey, basename(path)));
  }

  class Files extends LocalFileSystem {
    /** A folder that is out of reach seems not to exist, so that no session moves into it. */
    async stat(/** @type {Params} */ target, /** @type {AbortSignal} */ signal) {
      const [info, policy] = [await super.stat(target, signal), policyOf(ctx.agents.currentInitiator())];
      if (!policy || info?.type !== 'directory' || target.targetKey === policy.workDir) return info;
      return allows(policy, 'read', target.targetKey) ? info : undefined;
    }
    /** @type {Override} */ readText(target, ...rest) { return reading(target, (file) => super.readText(file, ...rest)); }
    /** @type {Override} */ readBytes(target, ...rest) { return reading(target, (file) => super.readBytes(file, ...rest)); }
    /** @type {Override} */ readByteRange(target, ...rest) { return reading(target, (file) => super.readByteRange(file, ...rest)); }
    /** @type {Override} */ listDir(target, ...rest) { return reading(target, (folder) => super.listDir(folder, ...rest)); }
    async *streamText(/** @type {Params} */ target, /** @type {AbortSignal} */ signal) {
      using file = await reading(target, ({ targetKey }) => pin(targetKey));
      yield* await super.streamText({ ...target, targetKey: file.targetKey }, signal);
    }
    /** @type {Override} */
    writeText(target, text, seen, signal) { return this.change(target, seen, (file, as) => super.writeText(file, text, as, signal)); }
    /** @type {Override} */
    editText(target, edit, seen, signal) { return this.change(target, seen, (file, as) => super.editText(file, edit, as, signal)); }

    /** dsh changes a file in several steps, each by path. So it changes a copy that no command can touch, which then replaces the file.
     * @type {(target: Params, seen: Params | undefined, change: Override) => Promise<Params>} */
    async change(target, seen, change) {
      check('write', target.targetKey);
      if (!current().bwrap) return change(target, seen);
      const copy = { ...target, targetKey: join(current().output, randomUUID()) };
      return this.withLock(target.targetKey, async () => {
        if (fs.existsSync(target.targetKey)) await reading(target, async (file) => {
          if (!fs.statSync(file.targetKey).isFile()) refuse(`cannot write "${target.displayPath}": not a regular file`);
          await copyFile(file.targetKey, copy.targetKey);
          if (seen?.version === (await super.stat(file)).version) seen = { ...seen, version: (await super.stat(copy)).version };
        });
        const outcome = await change(copy, seen);
        await creating(target.targetKey, async (path) => {
          const temporary = join(dirname(path), `.${randomUUID()}.tmp`);
          await copyFile(copy.targetKey, temporary, fs.constants.COPYFILE_EXCL);
          await rename(temporary, path).finally(() => rm(temporary, { force: true }));
        });
        return { ...outcome, version: (await super.stat(target))?.version ?? outcome.version };
      }).finally(() => rm(copy.targetKey, { force: true }));
    }
  }

  /** @type {(id: string, handle: Params) => Params} */
  function track(id, handle) {
    running.set(handle, id);
    handle.done.finally(() => handle.waitForExit?.()).catch(() => {}).then(() => running.delete(handle));
    return handle;
  }

  class Processes extends LocalSubprocessRuntime {
    spawn(/** @type {Params} */ spec) {
      this.internals = { spillDir: current().output };
      return track(current().id, super.spawn(confined(spec, current(), inherited)));
    }
    async spawnTerminal(/** @type {Params} */ spec) { return track(current().id, await super.spawnTerminal(confined(spec, current(), inherited))); }
  }

  // Without a defaultMode, no tool lets the model ask for more. dsh wraps commands itself only where there is no bwrap.
  ctx.provide('sandboxPolicy', {
    overrideOf() {},
    resolve({ session = ctx.agents.requireInitiator().session } = {}) {
      const { bwrap, mode, workDir } = current(ctx.agents.get(session.id));
      return { mode: bwrap ? 'danger-full-access' : mode, workspaceRoot: workDir, sessionId: session.id };
    },
  });
  ctx.provide('spillStore', {
    async saveText(/** @type {Params} */ { owner, content }) {
      const locator = join(current(ctx.agents.get(owner.sessionId)).output, `${randomUUID()}.txt`);
      await writeFile(locator, content);
      return { locator, bytes: Buffer.byteLength(content), retrievalHint: 'Read it in parts, or search it.' };
    },
  });
  ctx.systemPrompt.context({ name: 'sandbox', order: 0, text: (/** @type {Params} */ { agent }) => policyOf(agent)?.notice ?? '' });
  await Promise.all([ctx.plugin(Files), ctx.plugin(Processes)]);

  return {
    offers: (policy, tool) => !policy?.withheld.includes(tool),
    async stop(policy) {
      const handles = [...running.keys()].filter((handle) => running.get(handle) === policy?.id);
      await Promise.all(handles.flatMap((handle) => [handle.terminate(), handle.waitForExit?.()]));
    },
  };
}
