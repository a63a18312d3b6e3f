// Reads a composition. Its rows for the model, the tools, the log and the server
// are disabled, since Troupe has its own of those, but their restrictions are kept.

/**
 * @typedef {{ id?: string, name?: string, disabled?: unknown, config?: any }} Row
 * @typedef {object} ToolSettings
 * @property {string[]} names The host's tools that the composition asks for.
 * @property {boolean} readOnly
 * @property {number} [timeoutMs] For a command that sets none.
 */

const PREFIX = '@deepseek-ai/dsh-';
const REPLACED = [
  'llm-deepseek', 'sdk-jsonrpc-server', 'session-persistence-jsonl', 'session-checkpoint-policy',
  'tool-bash', 'bash-local', 'bash-sandbox', 'shell-env', 'subprocess-local', 'sandbox-local', 'sandbox-policy',
  'tool-fs', 'fs-local', 'fs-sandbox', 'fs-observation-policy',
].map((name) => PREFIX + name);

/**
 * @param {Row[]} rows
 * @returns {{ disabled: { id?: string, disabled: true }[], tools: ToolSettings }}
 */
export function readComposition(rows) {
  const find = (/** @type {string} */ name) => rows.find((row) => row.name === PREFIX + name && row.disabled !== true);
  // Ignoring a baseURL there would send the prompts to another server than the user chose.
  if (Object.keys(find('llm-deepseek')?.config ?? {}).length > 0) {
    throw new Error(`the composition configures ${PREFIX}llm-deepseek, but the host makes the model calls: move its settings to harness.Config`);
  }
  const policy = find('sandbox-policy');
  const timeoutMs = (find('bash-sandbox') ?? find('bash-local'))?.config?.timeoutMs;
  return {
    disabled: rows.filter((row) => REPLACED.includes(String(row.name))).map(({ id }) => ({ id, disabled: true })),
    tools: {
      names: [...(find('tool-bash') ? ['bash'] : []), ...(find('tool-fs') ? ['read', 'write', 'edit', 'glob', 'grep'] : [])],
      // Upstream's default is read-only. So is a mode given as an expression, which is not evaluated here.
      readOnly: policy !== undefined && !['workspace-write', 'danger-full-access'].includes(policy.config?.mode),
      timeoutMs: Number.isSafeInteger(timeoutMs) ? timeoutMs : undefined,
    },
  };
}
