// The tools that the host and the run's caller run. This process starts no command and opens no file for them.
import { settingsOf } from './conversation.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ToolDefinition, ToolExecution } from '@deepseek-ai/dsh-tools' */
/** @import { ToolSettings } from './composition.js' */
/** @import { Transport } from './transport.js' */

/**
 * @typedef {{ name: string, description?: string, parameters?: Record<string, unknown>, concurrent?: boolean }} Tool
 * @typedef {{ tools: Tool[], readOnly: boolean, noSandbox: boolean }} HostTools
 */

/**
 * Defines a tool whose result is text.
 * @param {Tool} tool
 * @param {(call: Parameters<ToolDefinition['execute']>[1]) => Promise<string>} run
 * @returns {ToolDefinition}
 */
export const textTool = ({ name, description = '', parameters = {}, concurrent }, run) => ({
  name,
  description,
  parameters,
  output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text: String(text) }] },
  isConcurrencySafe: () => Boolean(concurrent),
  execute: (_, call) => run(call),
});

/**
 * Returns a call with its arguments as the model wrote them. Parsing has rounded large integers.
 * @param {ToolExecution} call
 */
export function toolRequest({ agent, callId, name, arguments: parsed }) {
  const logged = agent?.session.events.findLast((event) => event.type === 'tool/call' && event.data.callId === callId);
  return { sessionId: agent?.session.id, name, arguments: logged?.type === 'tool/call' ? logged.data.arguments : JSON.stringify(parsed) };
}

/**
 * Registers the built-in tools that the composition asks for.
 * @param {Context} ctx
 * @param {Transport} transport
 * @param {ToolSettings} settings
 */
export async function registerHostTools(ctx, transport, { names, readOnly, timeoutMs }) {
  if (names.length === 0) return;
  /** @type {HostTools} */
  const host = await transport.request('host/tools', { sessionId: undefined });
  // Only on Linux can the host confine a command by itself.
  const wrap = process.platform === 'linux' ? undefined : await upstreamSandbox(ctx);

  for (const tool of host.tools.filter(({ name }) => names.includes(name))) {
    ctx.tools.register(textTool(tool, ({ agent, arguments: args, signal }) => {
      const { id: sessionId, cwd } = agent?.session.header ?? {};
      const policy = settingsOf(agent)?.agent ?? host;
      const argv = tool.name === 'bash' && !policy.noSandbox ? wrap?.(String(Object(args).command), String(cwd), readOnly || policy.readOnly) : undefined;
      return transport.request('host/tool', { sessionId, cwd, name: tool.name, arguments: args, readOnly, timeoutMs, argv }, signal);
    }));
  }
}

/**
 * Returns a function that wraps a script in the command line of upstream's sandbox.
 * @param {Context} ctx
 */
async function upstreamSandbox(ctx) {
  await ctx.plugin((await import('@deepseek-ai/dsh-sandbox-local')).default);
  const sandbox = ctx.get('sandbox');
  if (!sandbox) throw new Error("upstream's sandbox did not start");
  return (/** @type {string} */ script, /** @type {string} */ workspaceRoot, /** @type {boolean} */ readOnly) =>
    sandbox.confine(['bash', '-c', script], { mode: readOnly ? 'read-only' : 'workspace-write', workspaceRoot }).argv;
}
