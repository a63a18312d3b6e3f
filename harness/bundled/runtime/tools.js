// Offers the model the tools that the host runs: bash, read, write and edit.
// This process starts no command and opens no file for them.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import {} from '@deepseek-ai/dsh-system-prompt' */
/** @import {} from '@deepseek-ai/dsh-tools' */
/** @import { ToolSettings } from './composition.js' */
/** @import { Transport } from './transport.js' */

/**
 * @typedef {object} HostTools
 * @property {{ name: string, description: string, parameters: Record<string, unknown>, concurrent?: boolean }[]} tools
 * @property {boolean} readOnly
 * @property {boolean} noSandbox
 */

/**
 * @param {Context} ctx
 * @param {Transport} transport
 * @param {ToolSettings} settings
 */
export async function registerHostTools(ctx, transport, { names, readOnly, timeoutMs }) {
  if (names.length === 0) return;
  /** @type {HostTools} */
  const host = await transport.request('host/tools', { sessionId: undefined });
  // Only on Linux can the host confine a command by itself.
  const wrap = process.platform === 'linux' || host.noSandbox ? undefined : await upstreamSandbox(ctx, readOnly || host.readOnly);

  ctx.systemPrompt.section({ name: 'troupe:directory', order: 1000, text: 'Your working directory is {{cwd}}.' });
  for (const { concurrent, ...tool } of host.tools.filter(({ name }) => names.includes(name))) {
    ctx.tools.register({
      ...tool,
      output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text: String(text) }] },
      isConcurrencySafe: () => Boolean(concurrent),
      async execute(args, { agent, signal }) {
        const { id: sessionId, cwd } = agent?.session.header ?? {};
        const argv = tool.name === 'bash' ? wrap?.(String(Object(args).command), String(cwd)) : undefined;
        return transport.request('host/tool', { sessionId, cwd, name: tool.name, arguments: args, readOnly, timeoutMs, argv }, signal);
      },
    });
  }
}

/**
 * Returns a function that wraps a script in the command line of upstream's sandbox.
 * @param {Context} ctx
 * @param {boolean} readOnly
 */
async function upstreamSandbox(ctx, readOnly) {
  await ctx.plugin((await import('@deepseek-ai/dsh-sandbox-local')).default);
  const sandbox = ctx.get('sandbox');
  if (!sandbox) throw new Error("upstream's sandbox did not start");
  const mode = readOnly ? 'read-only' : 'workspace-write';
  return (/** @type {string} */ script, /** @type {string} */ workspaceRoot) => sandbox.confine(['bash', '-c', script], { mode, workspaceRoot }).argv;
}
