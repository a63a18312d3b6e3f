package messages

import "fmt"

// A Launch says how to start a runtime.
type Launch struct {
	// Command and Args are the program and its arguments, as in os/exec.
	Command string
	Args    []string
	// Dir is the process's directory. Empty means the host's.
	Dir string
	// Env is as in os/exec: nil inherits the host's variables, and anything else replaces them.
	Env []string
	// AddEnv holds "NAME=value" pairs that are added to Env, and win over it.
	AddEnv []string
	// StateDir, if set, is a folder that all runtimes with the same session logs
	// share. Troupe records in it which one writes which log, and refuses a
	// workspace that contains it.
	StateDir string

	// Hosted marks the bundled runtime, which runs in the host's process. It has no Command.
	Hosted bool
	// Plugin marks the official dsh, which Troupe runs with its plugin, in a folder of its own. StateDir is dsh's home.
	Plugin bool
	// APIKey and BaseURL are for the model calls of those two. dsh and the tools get neither
	// DEEPSEEK_API_KEY nor DEEPSEEK_BASE_URL. They win over the two variables, except in AddEnv.
	APIKey, BaseURL string
	// Private holds folders that, like StateDir, their tools never reach, whatever the sandbox allows.
	Private []string
}

// String leaves out the key, the URL and the variables, which may all be secret.
func (l Launch) String() string { return fmt.Sprintf("%q", append([]string{l.Command}, l.Args...)) }

// GoString is String, so that no format prints them.
func (l Launch) GoString() string { return l.String() }
