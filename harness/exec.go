package harness

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/sandbox"
)

// A Command is a script for [Harness.Exec].
type Command struct {
	// Script is for bash.
	Script string
	// Env adds variables, as Sandbox.Env does. Pass untrusted text here, and not in the script.
	Env []string
	// Network gives this command the network, as Sandbox.Network does, whatever the policy says.
	Network bool
	// Timeout, if it is positive, ends the command's processes.
	Timeout time.Duration
}

// A CommandResult is how a [Command] ended.
type CommandResult struct {
	// Stdout and Stderr are the last 64,000 bytes of each stream.
	Stdout, Stderr string
	// ExitCode is -1 after a signal.
	ExitCode int
	TimedOut bool
	// Hint is set if the output looks like a refusal by the sandbox, and names the setting that would allow it.
	Hint string
}

// Exec runs a command in the sandbox that a run with the same [WithAgent], [WithWorkingDir] and [WithHome] would get,
// for example to test an agent's work. The command has its own temporary folder, and its processes end with it.
//
// A command that fails or times out is not an error. Where nothing can
// confine it, as on Windows, Exec gives errors.ErrUnsupported without NoSandbox.
func (h *Harness) Exec(ctx context.Context, command Command, opts ...RunOption) (CommandResult, error) {
	o, err := newRunOptions("", "", opts)
	if err != nil {
		return CommandResult{}, err
	}
	h.inherit(ctx, o)
	if err := h.host.CheckTenant(&o.Prompt); err != nil {
		return CommandResult{}, err
	}
	box, err := h.host.NewSandbox(&o.Prompt, command.Env, command.Network)
	if err != nil {
		return CommandResult{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	h.commands.RLock()
	defer h.commands.RUnlock()
	if h.tree.life.Err() != nil {
		return CommandResult{}, ErrClosed
	}
	defer box.Close()
	defer context.AfterFunc(h.tree.life, box.Close)()

	r, err := box.Run(ctx, sandbox.Command{Script: command.Script, Timeout: command.Timeout})
	if err != nil && h.tree.life.Err() != nil {
		err = cmp.Or(ctx.Err(), ErrClosed)
	}
	return CommandResult{Stdout: r.Stdout.Text, Stderr: r.Stderr.Text, ExitCode: r.ExitCode, TimedOut: r.TimedOut, Hint: r.Hint}, err
}

// awaitCommands returns once no command of Exec is running.
func (h *Harness) awaitCommands() {
	h.commands.Lock()
	defer h.commands.Unlock()
}
