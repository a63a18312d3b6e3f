// Opens, prompts, steers, cancels and closes root sessions.
import { setImmediate } from 'node:timers/promises';
import { admit, registerTools } from './agents.mjs';
import { clearInbox, follow, roots } from './runs.mjs';
import { RECORD, deleteLog, logsOf, oneShots, recorded } from './store.mjs';

/** @type {(plugin: Plugin, handshake: Params) => Methods} */
export function serveSessions(plugin, { cwd: workspace, provider, model, maxTokens, reasoningEffort }) {
  const { ctx, api, confinement } = plugin;
  const agentOptions = { provider, model, maxTokens, reasoningEffort };
  /** @type {(root: Root, change: Partial<Recorded>) => void} */
  const record = (root, change) => api.appendPluginRecord(root.agent.session, RECORD, Object.assign(root.recorded, change));
  /** @param {Root | undefined} root */
  async function cancel(root) {
    if (root?.run) root.agent.cancel(Object.freeze({ kind: 'user' })); // or fetch would add a stack to it
    if (root) root.run = undefined;
    await root?.ended;
    await confinement.stop(root?.sandbox);
  }

  return {
    async 'session/open'({ sessionId, path, mustExist, oneShot }) {
      let root = roots.get(sessionId);
      if (!root) {
        const stored = oneShot ? void oneShots.add(sessionId) : await logsOf(ctx).stat(sessionId);
        if (stored?.header.origin) throw new Error(`session "${sessionId}" belongs to a subagent`);
        const { agent, dispose } = await (stored || mustExist
          ? ctx.agents.resume({ resumeSessionId: sessionId, agentOptions })
          : ctx.agents.create({ sessionId, meta: { cwd: path ?? workspace }, agentOptions }));
        roots.set(sessionId, (root = { agent, dispose, subagents: new Set(), recorded: recorded(agent.session.header, agent.session.snapshotEvents()) }));
        clearInbox(agent); // prompts that were queued at a crash must not run
      }
      if (path && path !== root.recorded.cwd) record(root, { cwd: path });
      await ctx.sessions.flush(root.agent.session); // which locks a new log
      return { resumed: Boolean(root.agent.session.requestHeader()), ...root.recorded };
    },
    async 'session/prompt'({ sessionId, contentBlocks, settings }) {
      const root = roots.get(sessionId);
      if (!root || root.run) throw new Error(`session "${sessionId}" is not open, or has a run`);
      const { agent, recorded: { cwd, hadAgent } } = root;
      const content = await admit(plugin, contentBlocks, settings, { ...agentOptions, ...settings.agent?.call });
      const message = api.createUserMessage({ content, source: { kind: 'user' } });

      if (root.sandbox?.id !== settings.sandbox?.id) await confinement.stop(root.sandbox); // a shell would keep its old access
      const run = { ...settings, steps: 0 };
      const unregister = registerTools(plugin, agent, run);
      if (settings.agent && !hadAgent) record(root, { hadAgent: true });
      if (ctx.get('workingDirectory').get(agent.session) !== cwd) agent.session.append('working-directory/change', { cwd });
      Object.assign(root, { run, sandbox: settings.sandbox });
      agent.followup(message);
      root.ended = follow(plugin, root, run).finally(unregister);
      return { messageId: message.id };
    },
    async 'session/steer'({ sessionId, contentBlocks: content }) {
      await setImmediate(); // so that the agent is not between its last turn and idle, where a message would not wake it
      const root = roots.get(sessionId);
      if (!root?.run) return { accepted: false };
      root.agent.steer(api.createUserMessage({ content, source: { kind: 'user' } }));
      await ctx.sessions.flush(root.agent.session);
      return { accepted: true };
    },
    'session/flush': async ({ sessionId }) => void (await ctx.sessions.flush(roots.get(sessionId)?.agent.session)),
    'session/cancel': ({ sessionId }) => cancel(roots.get(sessionId)),
    async 'session/close'({ sessionId }) {
      const root = roots.get(sessionId);
      await cancel(root);
      await root?.dispose().finally(() => roots.delete(sessionId));
      if (oneShots.delete(sessionId)) for (const id of root?.subagents ?? []) await deleteLog(ctx, id);
    },
  };
}
