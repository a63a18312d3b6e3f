# The bundled runtime's composition: one row per plugin. Troupe adds the server and the log store.
# Stdout carries the protocol, so no row may log there.

# The model and the agent loop.
- { id: timer, name: '@deepseek-ai/cordis-plugin-timer' }
- { id: llm, name: '@deepseek-ai/dsh-llm' }
- { id: llm-retry, name: '@deepseek-ai/dsh-llm-retry' }
- { id: llm-deepseek, name: '@deepseek-ai/dsh-llm-deepseek' }
- { id: session, name: '@deepseek-ai/dsh-session' }
- { id: checkpoints, name: '@deepseek-ai/dsh-session-checkpoint-policy' }
- { id: agent, name: '@deepseek-ai/dsh-agent' }
- { id: tools, name: '@deepseek-ai/dsh-tools' }
- { id: system-prompt, name: '@deepseek-ai/dsh-system-prompt', config: { persona: 'You are a coding agent.' } }
- { id: agent-loop, name: '@deepseek-ai/dsh-agent-loop', config: { agents: [] } }

# Tools may write only to the session's working directory and the temporary folder.
- { id: sandbox, name: '@deepseek-ai/dsh-sandbox-local' }
- { id: sandbox-policy, name: '@deepseek-ai/dsh-sandbox-policy', config: { mode: workspace-write } }

# bash. The time limit leaves room for a build or a test suite.
- { id: subprocess, name: '@deepseek-ai/dsh-subprocess-local' }
- { id: shell-env, name: '@deepseek-ai/dsh-shell-env' }
- { id: bash, name: '@deepseek-ai/dsh-bash-sandbox', config: { timeoutMs: 600000 } }
- { id: tool-bash, name: '@deepseek-ai/dsh-tool-bash', config: { enableRunInBackground: false } }

# read, write and edit.
- { id: fs, name: '@deepseek-ai/dsh-fs-sandbox' }
- { id: fs-observation-policy, name: '@deepseek-ai/dsh-fs-observation-policy' }
- { id: tool-fs, name: '@deepseek-ai/dsh-tool-fs' }

# Subagents, in the same process.
- { id: projection, name: '@deepseek-ai/dsh-session-projection' }
- { id: subagent, name: '@deepseek-ai/dsh-subagent' }
- { id: subagent-spawn, name: '@deepseek-ai/dsh-subagent-spawn-in-process', config: { providerName: spawn } }
- { id: tool-subagent, name: '@deepseek-ai/dsh-tool-subagent', config: { provider: spawn, toolName: subagent, backgroundMode: continuable } }

# A long history is summarized before it fills the context window.
- { id: token-meter, name: '@deepseek-ai/dsh-token-meter' }
- { id: compaction, name: '@deepseek-ai/dsh-compaction-basic' }
