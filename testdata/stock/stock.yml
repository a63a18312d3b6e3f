# The stock runtime, which tests and the benchmark run. Stdout carries the protocol, so no row may log there.

# Core: model interface, session log, agent loop.
- { id: timer, name: '@deepseek-ai/cordis-plugin-timer' }
- { id: llm, name: '@deepseek-ai/dsh-llm' }
- { id: llm-retry, name: '@deepseek-ai/dsh-llm-retry' }
- { id: llm-deepseek, name: '@deepseek-ai/dsh-llm-deepseek' } # reads DEEPSEEK_API_KEY, DEEPSEEK_BASE_URL
- { id: session, name: '@deepseek-ai/dsh-session' }
- { id: agent, name: '@deepseek-ai/dsh-agent' }
- { id: tools, name: '@deepseek-ai/dsh-tools' }
- { id: system-prompt, name: '@deepseek-ai/dsh-system-prompt', config: { persona: 'You are a coding agent.' } }
- { id: agent-loop, name: '@deepseek-ai/dsh-agent-loop', config: { agents: [] } }

# Session logs on disk. The benchmark also measures it without them.
- id: sessions
  name: '@deepseek-ai/dsh-session-persistence-jsonl'
  disabled: !!js Boolean(process.env.STOCK_NO_LOG)
  config:
    root: !!js process.env.DSH_SESSION_ROOT ?? './.sessions'
- id: checkpoints
  name: '@deepseek-ai/dsh-session-checkpoint-policy'
  disabled: !!js Boolean(process.env.STOCK_NO_LOG)

# The bash tool. Its writes are confined to the workspace and the temporary folder.
- { id: subprocess, name: '@deepseek-ai/dsh-subprocess-local' }
- { id: shell-env, name: '@deepseek-ai/dsh-shell-env' }
- { id: sandbox, name: '@deepseek-ai/dsh-sandbox-local' }
- { id: sandbox-policy, name: '@deepseek-ai/dsh-sandbox-policy', config: { mode: workspace-write } }
- { id: bash, name: '@deepseek-ai/dsh-bash-sandbox', config: { timeoutMs: 60000 } }
- { id: tool-bash, name: '@deepseek-ai/dsh-tool-bash', config: { enableRunInBackground: false } }

# In-process subagents.
- { id: projection, name: '@deepseek-ai/dsh-session-projection' }
- { id: subagent, name: '@deepseek-ai/dsh-subagent' }
- { id: subagent-spawn, name: '@deepseek-ai/dsh-subagent-spawn-in-process', config: { providerName: spawn } }
- { id: tool-subagent, name: '@deepseek-ai/dsh-tool-subagent', config: { provider: spawn, toolName: subagent, backgroundMode: continuable } }

# The stdio JSON-RPC server.
- { id: server, name: '@deepseek-ai/dsh-sdk-jsonrpc-server' }
