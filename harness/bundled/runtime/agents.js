// Applies the settings of a conversation's latest prompt to its root and all its subagents.
// The hooks are global, and look the settings up, so no subagent can be without them.
import { ANSWER_TOOL, answerTool } from './answers.js';
import { settingsOf } from './conversation.js';
import { PROVIDER } from './model.js';
import { QUESTION_TOOL, askForApproval, questionTool } from './people.js';
import { textTool, toolRequest } from './tools.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { ReasoningEffortId } from '@deepseek-ai/dsh-llm' */
/** @import {} from '@deepseek-ai/dsh-system-prompt' */
/** @import { ToolDefinition } from '@deepseek-ai/dsh-tools' */
/** @import { ContextWindow } from './context.js' */
/** @import { Tool } from './tools.js' */
/** @import { Transport } from './transport.js' */

/**
 * @typedef {object} Settings As wire.RunSettings in Go.
 * @property {{ instructions: string, model: string, maxTokens?: number, contextWindow?: number, tools: Tool[], readOnly: boolean, noSandbox: boolean }} [agent]
 * @property {boolean} [approvals]
 * @property {boolean} [questions]
 * @property {Record<string, unknown>} [answer]
 * @property {boolean} [firstIdle]
 * @property {ContextWindow} window
 */

/**
 * @param {Context} ctx
 * @param {Transport} transport
 * @param {string[]} workspaceTools The names of the built-in tools that have a working directory.
 * @param {ReasoningEffortId} [reasoningEffort]
 */
export function applySettings(ctx, transport, workspaceTools, reasoningEffort) {
  /** @type {WeakMap<Agent, { settings: Settings, tools: ToolDefinition[], disposers: (() => unknown)[] }>} */
  const registered = new WeakMap();

  /**
   * Registers the tools that belong to an agent's settings alone, in place of any earlier ones.
   * @param {Agent} agent
   * @param {Settings} settings
   */
  function ownTools(agent, settings) {
    const last = registered.get(agent);
    if (last?.settings === settings) return last.tools;
    last?.disposers.forEach((dispose) => dispose());
    const tools = (settings.agent?.tools ?? [])
      .filter((tool) => tool.parameters)
      .map((tool) => textTool(tool, (call) => transport.request('caller/tool', toolRequest(call), call.signal)));
    if (settings.questions) tools.push(questionTool(transport));
    if (settings.answer && !agent.session.header.parentSession) tools.push(answerTool(transport, settings));
    registered.set(agent, { settings, tools, disposers: tools.map((tool) => agent.ctx.tools.register(tool)) });
    return tools;
  }

  ctx.on('system-prompt/assemble', async (_, { agent }, next) => {
    const settings = settingsOf(agent);
    if (!agent || !settings) return next();
    // The assembly was begun before this step's tools were registered, so it may have the last run's.
    const stale = registered.get(agent)?.tools ?? [];
    const own = ownTools(agent, settings).map(({ name, description, parameters }) => ({ name, description, parameters }));
    const assembly = { ...(await next()) };
    if (stale.length + own.length > 0) assembly.tools = ctx.tools.schemas(agent).sort((a, b) => (a.name < b.name ? -1 : 1));
    assembly.tools = assembly.tools.filter(({ name }) => allows(settings, name));
    // Upstream tells a subagent that it cannot ask for approval, but here it can.
    assembly.contexts = assembly.contexts.filter(({ name }) => name !== 'subagent:delegation');

    const builtin = assembly.tools.map(({ name }) => name).filter((name) => !own.some((tool) => tool.name === name));
    if (settings.agent) {
      // As a variable, the instructions are not searched for {{names}}.
      assembly.variables = { ...assembly.variables, instructions: settings.agent.instructions };
      const aboutTools = assembly.sections.filter((section) => builtin.some((name) => section.name === `tool:${name}`));
      assembly.sections = [{ name: 'troupe:instructions', text: '{{instructions}}' }, ...aboutTools];
      assembly.contexts = [];
    }
    if (builtin.some((name) => workspaceTools.includes(name))) {
      assembly.sections = [...assembly.sections, { name: 'troupe:directory', text: 'Your working directory is {{cwd}}.' }];
    }
    return assembly;
  });

  ctx.on('agent/request', async ({ agent }, next) => {
    const config = { ...(await next()) };
    const { model, maxTokens } = settingsOf(agent)?.agent ?? {};
    if (model) {
      config.model = model;
      if (maxTokens) config.maxTokens = maxTokens;
      else delete config.maxTokens; // the last agent's
    }
    // The host adds the effort to its own calls. Upstream would refuse any that it does not know.
    if (config.provider === PROVIDER) delete config.reasoningEffort;
    else if (reasoningEffort) config.reasoningEffort = reasoningEffort;
    return config;
  });

  ctx.on('tools/pre-execute', async (call, next) => {
    const settings = settingsOf(call.agent);
    if (!settings || !allows(settings, call.name) || !ctx.tools.get(call.name, call.agent)) return { kind: 'deny', reason: `unknown tool "${call.name}"` };
    if (settings.approvals && call.name !== ANSWER_TOOL && !(await askForApproval(transport, call))) {
      return { kind: 'deny', reason: 'the user did not approve this call' };
    }
    return next();
  });
}

/**
 * @param {Settings} settings
 * @param {string} name
 */
function allows({ agent, questions, answer }, name) {
  return !agent || agent.tools.some((tool) => tool.name === name) || Boolean(name === QUESTION_TOOL ? questions : name === ANSWER_TOOL && answer);
}
