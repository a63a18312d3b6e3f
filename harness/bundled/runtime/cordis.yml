# The bundled runtime's composition: one row per plugin. Troupe adds the server, the model adapter and the log store.
# Stdout carries the protocol, so no row may log there.

# The model and the agent loop.
- { id: timer, name: '@deepseek-ai/cordis-plugin-timer' }
- { id: llm, name: '@deepseek-ai/dsh-llm' }
- { id: session, name: '@deepseek-ai/dsh-session' }
- { id: agent, name: '@deepseek-ai/dsh-agent' }
- { id: tools, name: '@deepseek-ai/dsh-tools' }
# A run without an Agent gets the same prompt as one with CodingAgent().
- { id: system-prompt, name: '@deepseek-ai/dsh-system-prompt', config: { persona: 'You are a coding agent.', includeHarnessIdentity: false } }
- { id: agent-loop, name: '@deepseek-ai/dsh-agent-loop', config: { agents: [] } }

# bash, and read, write, edit, glob and grep. These rows only ask for the tools: the host runs them, in its sandbox.
- { id: tool-bash, name: '@deepseek-ai/dsh-tool-bash' }
- { id: tool-fs, name: '@deepseek-ai/dsh-tool-fs' }

# Subagents, in the same process.
- { id: subagent, name: '@deepseek-ai/dsh-subagent' }
- { id: subagent-spawn, name: '@deepseek-ai/dsh-subagent-spawn-in-process', config: { providerName: spawn } }
- { id: tool-subagent, name: '@deepseek-ai/dsh-tool-subagent', config: { provider: spawn, toolName: subagent, backgroundMode: continuable } }

# A long history is summarized before it fills the context window.
- { id: token-meter, name: '@deepseek-ai/dsh-token-meter' }
- { id: compaction, name: '@deepseek-ai/dsh-compaction-basic' }
