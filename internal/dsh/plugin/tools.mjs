// Decides which tools a run may call, and sends the host its own tools' calls and the approvals.
import { isRoot, rootOf } from './runs.mjs';

const ANSWER_TOOL = 'submit_answer';
/** @type {ToolOutput} */
const TEXT_OUTPUT = { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] };

/** @type {(plugin: Plugin, run: Run, name: string) => boolean} */
export function offers({ confinement }, { tools, agent, sandbox }, name) {
  if (tools.some((tool) => tool.name === name)) return true;
  const listedAs = name.startsWith('job_') ? 'bash' : name; // a command that takes long becomes a job
  return confinement.offers(sandbox, name) && (!agent || agent.builtin.includes(listedAs));
}

/** Describes a call to the host. The arguments are as the model wrote them, since parsing rounds large integers.
 * @param {ToolCall} call */
function describe({ agent, callId, name, arguments: parsed }) {
  const events = agent.session.snapshotEvents();
  const written = events.findLast(({ type, data }) => type === 'tool/call' && data.callId === callId)?.data.arguments;
  return { sessionId: agent.id, callId, name, toolName: name, arguments: written ?? JSON.stringify(parsed) };
}

/** Registers the tools that the host runs, and returns a function that removes them.
 * @type {(plugin: Plugin, agent: Agent, run: Run) => () => void} */
export function registerTools({ host }, agent, run) {
  const tools = run.tools.filter(({ name }) => name !== ANSWER_TOOL || isRoot(agent));
  const removers = tools.map(({ method, ...tool }) => agent.ctx.tools.register({
    ...tool,
    output: TEXT_OUTPUT,
    async execute(_, call) {
      const result = await host.request(method, describe(call), call.signal);
      if (tool.name !== ANSWER_TOOL) return result;
      run.verdict = result;
      if (!result.accepted) throw new Error(result.reply);
      call.concludeTurn();
      return result.reply;
    },
  }));
  return () => removers.forEach((remove) => remove());
}

/** @param {Plugin} plugin */
export function bindTools(plugin) {
  const { ctx, host } = plugin;
  ctx.on('tools/pre-execute', async (call, next) => {
    const run = rootOf(call.agent)?.run;
    const isKnown = run && offers(plugin, run, call.name) && ctx.tools.get(call.name, call.agent);
    if (!isKnown) return { kind: 'deny', reason: `unknown tool "${call.name}"` };
    if (run.verdict?.accepted && isRoot(call.agent)) return { kind: 'deny', reason: 'the answer has been given' };
    const decision = await next();
    if (!run.approvals || call.name === ANSWER_TOOL || !['allow', 'ask'].includes(decision.kind)) return decision;
    const approval = { ...describe(call), reason: decision.reason };
    const { outcome } = await host.request('approval/request', approval, call.signal);
    if (outcome !== 'allowed-once') return { kind: 'deny', reason: 'the user did not approve this call' };
    return { kind: 'allow' };
  }, { prepend: true });
  ctx.on('approval/request', async () => 'rejected', { prepend: true }); // dsh itself asks only for a wider sandbox
}
