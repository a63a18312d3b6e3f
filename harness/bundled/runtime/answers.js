// A typed answer: the root gives it to a tool, and the run's caller checks it.
import { LlmError, createUserMessage } from '@deepseek-ai/dsh-llm';
import { logs, settingsOf } from './conversation.js';
import { textTool, toolRequest } from './tools.js';

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { Settings } from './agents.js' */
/** @import { Transport } from './transport.js' */

export const ANSWER_TOOL = 'submit_answer';
const RETRIES = 3;

/** @type {WeakMap<Settings, { given: boolean, faults: number, last: string }>} */
const progress = new WeakMap();

/** @param {Settings} settings */
function progressOf(settings) {
  const state = progress.get(settings) ?? { given: false, faults: 0, last: '' };
  progress.set(settings, state);
  return state;
}

/**
 * @param {Transport} transport
 * @param {Settings} settings
 */
export function answerTool(transport, settings) {
  const description = 'Gives your final answer, and ends your turn. You must finish by calling it: a reply in text does not reach the user.';
  return textTool({ name: ANSWER_TOOL, description, parameters: settings.answer }, async (call) => {
    const state = progressOf(settings);
    try {
      const result = await transport.request('caller/answer', toolRequest(call), call.signal);
      state.given = true;
      call.concludeTurn();
      return result;
    } catch (error) {
      Object.assign(state, { given: false, faults: state.faults + 1, last: Object(error).message });
      throw error;
    }
  });
}

/**
 * @param {Context} ctx
 * @param {Transport} transport
 */
export function requireAnswers(ctx, transport) {
  /** @param {Agent | undefined} agent */
  const stateOf = (agent) => {
    const settings = settingsOf(agent);
    return settings?.answer && !agent?.session.header.parentSession ? progressOf(settings) : undefined;
  };

  ctx.on('agent/pre-step', ({ agent, messages }, next) => {
    const state = stateOf(agent);
    if (state && state.faults > RETRIES) throw new LlmError(state.last, 'INVALID_ANSWER');
    if (state && messages.length > 0) state.given = false; // the answer must take steering and subagents' outcomes into account
    return next();
  });

  ctx.on('tools/pre-execute', async ({ agent }, next) => (stateOf(agent)?.given ? { kind: 'deny', reason: 'the answer has been given' } : next()), { prepend: true });

  ctx.on('agent/turn-stopping', async ({ agent, signal }) => {
    const state = stateOf(agent);
    const { session } = agent;
    if (!state || state.given || logs.get(session.id)?.conversation.waitsForSubagents()) return;
    // Models often write the value as their reply, in a code block or not.
    const reply = session.deriveMessages().at(-1)?.content.map((block) => (block.type === 'text' ? block.text : '')).join('') ?? '';
    const params = { sessionId: session.id, name: '', arguments: reply.trim().replace(/^```\w*\n([^]*)```$/, '$1').trim() };
    state.given = await transport.request('caller/answer', params, signal).then(() => true, () => false);
    if (state.given) return;
    state.last = `the model did not call ${ANSWER_TOOL}`;
    if (++state.faults > RETRIES) throw new LlmError(state.last, 'INVALID_ANSWER');
    const text = `You have not given your answer. Call ${ANSWER_TOOL} with it now.`;
    agent.steer(createUserMessage({ content: [{ type: 'text', text }], source: { kind: 'plugin', plugin: 'troupe' } }));
  });
}
