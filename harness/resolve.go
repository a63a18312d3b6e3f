package harness

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/runtimes"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	// The default of MaxRunsPerRuntime on the bundled runtime lies between these.
	minBundledRuns, maxBundledRuns = 64, 50_000
	// descriptorsPerRun covers a run's connection and its log, and leaves most for commands and for the host's own use.
	descriptorsPerRun = 8
	// commandsPerCore is well above one, since many commands only wait.
	commandsPerCore = 16
)

// Actors checks c, and returns it in the form that package actors takes.
func (c Config) Actors() (actors.Config, error) {
	supervised, _, err := c.resolve()
	return supervised, err
}

// resolve divides c between the actors and the runtimes' drivers, which check their parts and fill in the defaults.
func (c Config) resolve() (actors.Config, *host.Host, error) {
	runs, commands := c.size(runtime.GOMAXPROCS(0), sandbox.DescriptorLimit())
	h := &host.Host{
		Launch: c.Launch, Endpoint: c.Endpoint, Store: c.Store, MaxCommands: commands,
		InitializeParams: wire.InitializeParams{Cwd: c.Workspace, Provider: c.Provider, Model: c.Model, MaxTokens: c.MaxTokens, ReasoningEffort: c.ReasoningEffort},
		Sandbox:          sandbox.Options{Policy: c.Sandbox, Unconfined: c.NoSandbox, KeepDaemons: c.KeepDaemons},
		Handlers:         c.handlers(), OnRequest: c.OnRequest, Logger: c.Logger,
	}
	supervised, err := actors.Config{
		Launch: c.Launch, Runtimes: c.Runtimes, MaxRunsPerRuntime: runs, RecycleAfter: c.RecycleAfter,
		InitializeTimeout: c.InitializeTimeout, RequestTimeout: c.RequestTimeout,
		ShutdownTimeout: c.ShutdownTimeout, EOFGrace: c.EOFGrace, TermGrace: c.TermGrace,
		ProbeAfter: c.ProbeAfter, ProbeTimeout: c.ProbeTimeout,
		AbandonGrace: c.AbandonGrace, SubagentGrace: c.SubagentGrace, SessionIdle: c.SessionIdle,
		Restart: c.Restart, Limits: c.Limits, Logger: c.Logger,
	}.Resolve()
	if err := errors.Join(h.Resolve(c.instruments()), err); err != nil {
		return actors.Config{}, nil, fmt.Errorf("bad config: %w", err)
	}
	supervised.Drivers = runtimes.For(h)
	return supervised, h, nil
}

func (c Config) handlers() map[string]messages.Handler {
	handlers := map[string]messages.Handler{}
	if c.OnApproval != nil {
		handlers[wire.MethodApproval] = messages.ApprovalHandler(c.OnApproval)
	}
	if c.OnQuestion != nil {
		handlers[wire.MethodQuestion] = messages.QuestionHandler(c.OnQuestion)
	}
	return handlers
}

// size returns MaxRunsPerRuntime, and how many commands the bundled runtime's agents may run at once.
// That is zero, for no bound, if the user has said how many runs the machine can take.
func (c Config) size(cores, descriptors int) (runs, commands int) {
	if !c.Launch.Hosted || c.MaxRunsPerRuntime != 0 {
		return c.MaxRunsPerRuntime, 0
	}
	count := max(1, c.Runtimes)
	affordable := min(maxBundledRuns, descriptors/descriptorsPerRun) / count
	return max(minBundledRuns, affordable), max(minBundledRuns*count, commandsPerCore*cores)
}
