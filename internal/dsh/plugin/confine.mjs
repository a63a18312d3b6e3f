// Confines dsh's files and processes to the policy of the session that uses them. Package sandbox computes the policy.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import { copyFile, mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';

/** @typedef {{id: string, mode: string, workDir: string, output: string, read: string[], write: string[], notice: string}} Access */
/** @typedef {Access & {env: object, addedEnv: object, withheld: string[], bwrap?: {before: string[], after: string[]}}} Policy */

const O_PATH = 0o10000000;
const home = fs.realpathSync(process.env.DSH_HOME ?? '.');
/** What the user put in dsh's home for every session to read. */
const shared = [join(home, 'skills'), join(home, 'AGENTS.md')];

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

/** Returns the bind mounts of those paths that exist and have no symlink, each with the identity that enter.sh checks. */
function binds(/** @type {string} */ flag, /** @type {string[]} */ paths) {
  return paths.filter(fs.existsSync).flatMap((path) => {
    using file = pin(path);
    const { dev, ino } = fs.statSync(file.targetKey, { bigint: true });
    return file.real === path ? [{ args: [flag, path, path], check: [path, `${dev}:${ino}`] }] : [];
  });
}

/** Provides fs, subprocess, spillStore and sandboxPolicy, so the caller must not wait for a service that needs them.
 * @type {(ctx: any, policyOf: (agent: any) => Policy | undefined) => Promise<Confinement>} */
export async function confine(ctx, policyOf) {
  const load = (/** @type {string} */ name) => ctx.loader.import(`@deepseek-ai/dsh-${name}`);
  const packages = await Promise.all(['fs', 'fs-local', 'subprocess', 'subprocess-local'].map(load));
  const [{ FsError }, { LocalFileSystem }, { scrubbedParentEnv }, { LocalSubprocessRuntime }] = packages;
  const inherited = Object.fromEntries(Object.keys(scrubbedParentEnv()).map((name) => [name, undefined]));
  /** @type {Map<any, string>} The processes and terminals that may be running, with their policy's id. */
  const running = new Map();

  function current(agent = ctx.agents.currentInitiator()) {
    const policy = agent && policyOf(agent);
    if (!policy) throw new Error('files and commands are available only to a run');
    return policy;
  }

  /** The error's code makes dsh pass over a skill or an AGENTS.md that is out of reach. */
  function check(/** @type {'read' | 'write'} */ access, /** @type {string} */ path) {
    if (allows(current(), access, path)) return;
    const setting = access === 'read' ? 'ReadPaths (--allow-read)' : 'WritePaths (--allow-write)';
    throw new FsError(`the sandbox allows no ${access} of this path; the user can allow it with Sandbox.${setting}`, 'FS_NOT_FOUND');
  }

  /** @type {(target: any, read: (pinned: any) => any) => Promise<any>} */
  async function reading(target, read) {
    check('read', target.targetKey);
    if (!fs.existsSync(target.targetKey)) throw new FsError(`cannot read "${target.displayPath}": not found`, 'FS_NOT_FOUND');
    using file = pin(target.targetKey);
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
    /** @type {Call} A folder that is out of reach seems not to exist, so that no session moves into it. */
    async stat(target, signal) {
      const [info, agent] = [await super.stat(target, signal), ctx.agents.currentInitiator()];
      if (!agent || info?.type !== 'directory') return info;
      return target.targetKey === current().workDir || allows(current(), 'read', target.targetKey) ? info : undefined;
    }
    /** @type {Call} */ readText(target, ...rest) { return reading(target, (file) => super.readText(file, ...rest)); }
    /** @type {Call} */ readBytes(target, ...rest) { return reading(target, (file) => super.readBytes(file, ...rest)); }
    /** @type {Call} */ readByteRange(target, ...rest) { return reading(target, (file) => super.readByteRange(file, ...rest)); }
    /** @type {Call} */ listDir(target, ...rest) { return reading(target, (folder) => super.listDir(folder, ...rest)); }
    /** @type {Call} */
    async streamText(target, signal) {
      const stream = (/** @type {any} */ file) => super.streamText(file, signal);
      return (async function* () {
        using file = await reading(target, ({ targetKey }) => pin(targetKey));
        yield* await stream({ ...target, targetKey: file.targetKey });
      })();
    }
    /** @type {Call} */
    writeText(target, text, expected, signal) { return this.change(target, expected, (file, was) => super.writeText(file, text, was, signal)); }
    /** @type {Call} */
    editText(target, edit, expected, signal) { return this.change(target, expected, (file, was) => super.editText(file, edit, was, signal)); }

    /** dsh changes a file in several steps, each by path. So it changes a copy that no command can touch, which then replaces the file.
     * @type {(target: any, expected: any, change: Call) => Promise<any>} */
    async change(target, expected, change) {
      check('write', target.targetKey);
      if (!current().bwrap) return change(target, expected);
      const copy = { ...target, targetKey: join(current().output, randomUUID()) };
      return this.withLock(target.targetKey, async () => {
        if (fs.existsSync(target.targetKey)) await reading(target, async (file) => {
          if (!fs.statSync(file.targetKey).isFile()) throw new FsError(`"${target.displayPath}" is not a regular file`, 'FS_NOT_REGULAR_FILE');
          await copyFile(file.targetKey, copy.targetKey);
          if (expected?.version === (await super.stat(file)).version) expected = { ...expected, version: (await super.stat(copy)).version };
        });
        const outcome = await change(copy, expected);
        await creating(target.targetKey, async (path) => {
          const temporary = join(dirname(path), `.${randomUUID()}.tmp`);
          await copyFile(copy.targetKey, temporary, fs.constants.COPYFILE_EXCL);
          await rename(temporary, path);
        });
        return { ...outcome, version: (await super.stat(target))?.version ?? outcome.version };
      }).finally(() => rm(copy.targetKey, { force: true }));
    }
  }

  /** @type {(spec: any) => any} */
  function confined(spec) {
    const { bwrap, read, write, env, addedEnv } = current();
    const variables = { ...env, ...spec.env, ...addedEnv };
    if (!bwrap) return { ...spec, env: { ...inherited, ...variables } };
    const programs = [process.execPath, `${process.execPath}-rg`].filter((path) => path === spec.argv[0]); // for workflow, grep and glob
    const mounts = [...binds('--ro-bind', [...read, ...shared, ...programs]), ...binds('--dev-bind', write)];
    const checks = mounts.flatMap((mount) => mount.check);
    const argv = [...bwrap.before, ...mounts.flatMap((mount) => mount.args), '--chdir', spec.cwd, ...bwrap.after, ...checks, '--', ...spec.argv];
    // bwrap starts outside the sandbox, where a variable such as LD_PRELOAD must have no effect. enter.sh takes the prefix off.
    const prefixed = Object.entries(variables).map(([name, value]) => [name.replace(/^[a-z_]\w*$/i, 'TROUPE_ENV_$&'), value]);
    return { ...spec, argv, cwd: '/', env: { ...inherited, ...Object.fromEntries(prefixed) } };
  }

  /** @type {Call} */
  function track(handle) {
    running.set(handle, current().id);
    handle.done.finally(() => handle.waitForExit?.()).catch(() => {}).then(() => running.delete(handle));
    return handle;
  }

  class Processes extends LocalSubprocessRuntime {
    /** @type {Call} */
    spawn(spec) {
      this.internals = { spillDir: current().output };
      return track(super.spawn(confined(spec)));
    }
    /** @type {Call} */ async spawnTerminal(spec) { return track(await super.spawnTerminal(confined(spec))); }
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
    /** @type {Call} */
    async saveText({ owner, content }) {
      const locator = join(current(ctx.agents.get(owner.sessionId)).output, `${randomUUID()}.txt`);
      await writeFile(locator, content);
      return { locator, bytes: Buffer.byteLength(content), retrievalHint: 'Read it in parts, or search it.' };
    },
  });
  await Promise.all([ctx.plugin(Files), ctx.plugin(Processes)]);
  ctx.systemPrompt.context({ name: 'sandbox', order: 0, interpolate: false, text: (/** @type {any} */ { agent }) => (agent && policyOf(agent)?.notice) ?? '' });

  return {
    offers: (policy, tool) => !policy.withheld.includes(tool),
    async stop(policy) {
      const handles = [...running.keys()].filter((handle) => running.get(handle) === policy?.id);
      await Promise.all(handles.flatMap((handle) => [handle.terminate(), handle.waitForExit?.()]));
    },
  };
}
