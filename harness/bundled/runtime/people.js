// Approvals and questions, in the requests that newer stock runtimes send.
import { textTool, toolRequest } from './tools.js';

/** @import { ToolExecution } from '@deepseek-ai/dsh-tools' */
/** @import { Transport } from './transport.js' */

export const QUESTION_TOOL = 'ask_user_question';

/**
 * @param {Transport} transport
 * @param {ToolExecution} call
 */
export async function askForApproval(transport, call) {
  const { name: toolName, ...request } = toolRequest(call);
  const { outcome } = await transport.request('approval/request', { ...request, toolName, callId: call.callId }, call.signal);
  return outcome === 'allowed-once';
}

const text = (/** @type {string} */ description) => ({ type: 'string', description });
const list = (/** @type {object} */ properties, /** @type {string[]} */ required) => ({ type: 'array', items: { type: 'object', properties, required } });

const questions = list({
  id: text('A name for the question, which its answer repeats.'),
  question: text('The question.'),
  header: text('A title of a few words.'),
  options: list({ label: text('One answer to choose from.'), description: text('What it means.') }, ['label']),
  multi_select: { type: 'boolean', description: 'Whether several options may be chosen.' },
}, ['id', 'question']);

/** @param {Transport} transport */
export function questionTool(transport) {
  const tool = {
    name: QUESTION_TOOL,
    description: 'Asks the user, and waits for the answers. Use it when you cannot go on without a decision or a fact that only they have.',
    parameters: { type: 'object', properties: { questions }, required: ['questions'] },
  };
  return textTool(tool, async ({ agent, arguments: args, signal }) => {
    const asked = Object(args).questions;
    if (!Array.isArray(asked) || asked.length === 0 || asked.some((one) => typeof one?.id !== 'string' || typeof one.question !== 'string')) {
      throw new Error('invalid arguments: questions must list objects with an id and a question');
    }
    const params = { sessionId: agent?.session.id, questions: asked.map(({ multi_select: multiSelect, ...rest }) => ({ ...rest, multiSelect })) };
    const { answers } = await transport.request('user-question/ask', params, signal);
    if (!answers) throw new Error('the user gave no answer');
    return JSON.stringify({ answers });
  });
}
