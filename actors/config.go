package actors

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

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

	// Hosted marks the bundled runtime, whose model calls and tools the host runs. Its
	// process gets neither DEEPSEEK_API_KEY nor DEEPSEEK_BASE_URL.
	Hosted bool
	// APIKey and BaseURL are for those calls. They win over the two variables, except in AddEnv.
	APIKey, BaseURL string
	// Private holds folders that, like StateDir, its tools never reach, whatever their sandbox allows.
	Private []string
}

// String leaves out the key, the URL and the variables, which may all be secret.
func (l Launch) String() string { return fmt.Sprintf("%q", append([]string{l.Command}, l.Args...)) }

// GoString is String, so that no format prints them.
func (l Launch) GoString() string { return l.String() }

// Limits bounds memory. Zero means the default, given in parentheses.
type Limits struct {
	// FrameBytes (64 MiB) bounds one line from the runtime. It also bounds a prompt, which the runtime echoes.
	FrameBytes int
	// HistoryBytes (256 MiB) bounds the notifications that one run keeps.
	HistoryBytes int
	// BacklogBytes (256 MiB) bounds what a subscription or an observer has yet to read.
	BacklogBytes int
	// ReadAheadBytes (1 MiB) bounds the frames that are read but not yet routed.
	// Past it the runtime's writes wait, and nothing is lost.
	ReadAheadBytes int
	// StderrLines (400) and StderrBytes (64 KiB) bound the end of stderr that errors carry.
	StderrLines, StderrBytes int
	// QueuedRuns (100,000) bounds the runs that wait. A fan-out's runs wait even past it.
	QueuedRuns int
}

// Config configures a Pool or a Runtime. It converts to and from harness.Config,
// which describes the fields.
type Config struct {
	Launch                                      Launch
	Workspace, Provider, Model, ReasoningEffort string
	MaxTokens                                   int
	Endpoint                                    messages.Endpoint
	Store                                       store.Store

	Runtimes, MaxRunsPerRuntime, RecycleAfter int

	InitializeTimeout, RequestTimeout        time.Duration
	ShutdownTimeout, EOFGrace, TermGrace     time.Duration
	ProbeAfter, ProbeTimeout                 time.Duration
	AbandonGrace, SubagentGrace, SessionIdle time.Duration

	Restart     supervisor.Policy
	Limits      Limits
	Sandbox     messages.Sandbox
	NoSandbox   bool
	KeepDaemons bool

	OnApproval func(context.Context, wire.Approval) (bool, error)
	OnQuestion func(ctx context.Context, sessionID string, questions []wire.Question) ([]wire.Answer, error)
	OnRequest  func(ctx context.Context, method string, params json.RawMessage) (any, error)

	Logger         *zap.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// settings is a resolved Config, and what only this package chooses. Nobody changes it once actors have it.
type settings struct {
	Config
	// noHandshake makes a Runtime ready as soon as its process exists.
	noHandshake bool
	model       *modelService
	commands    *commandSlots
	sandbox     sandbox.Options
	workRoots   []string // for remote callers
	start       func(proc.Spec) (process, error)
	// dispatcher runs the actors below a Runtime. The synchronized one runs an idle
	// actor on its sender's goroutine, which saves a wake-up for each message.
	dispatcher actor.Dispatcher
}

func newSettings(cfg Config) (*settings, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	model, err := newModelService(&cfg)
	return &settings{
		Config: cfg, model: model, commands: newCommandSlots(cfg.maxCommands()), sandbox: cfg.sandboxOptions(), workRoots: cfg.WorkRoots(),
		start: startOSProcess, dispatcher: actor.NewSynchronizedDispatcher(300),
	}, err
}

// childProps returns the Props of an actor below a Runtime.
func (s *settings) childProps(producer actor.Producer) *actor.Props {
	return actor.PropsFromProducer(producer, actor.WithDispatcher(s.dispatcher))
}

// Resolve checks c and fills in its defaults. An error names the field.
func (c Config) Resolve() (Config, error) {
	const mib = 1 << 20
	errs := []error{
		c.resolvePaths(),
		c.checkEndpoint(),
		c.resolveStore(),
		c.resolveSandbox(),
		withDefault("MaxTokens", &c.MaxTokens, 0),
		c.resolveSize(),
		withDefault("InitializeTimeout", &c.InitializeTimeout, 30*time.Second),
		withDefault("RequestTimeout", &c.RequestTimeout, time.Minute),
		withDefault("ShutdownTimeout", &c.ShutdownTimeout, time.Second),
		withDefault("EOFGrace", &c.EOFGrace, 6*time.Second),
		withDefault("TermGrace", &c.TermGrace, 3*time.Second),
		withDefault("ProbeAfter", &c.ProbeAfter, 15*time.Second),
		withDefault("ProbeTimeout", &c.ProbeTimeout, 15*time.Second),
		withDefault("AbandonGrace", &c.AbandonGrace, 30*time.Second),
		withDefault("SubagentGrace", &c.SubagentGrace, 10*time.Second),
		withDefault("SessionIdle", &c.SessionIdle, 5*time.Minute),
		withDefault("Limits.FrameBytes", &c.Limits.FrameBytes, 64*mib),
		withDefault("Limits.HistoryBytes", &c.Limits.HistoryBytes, 256*mib),
		withDefault("Limits.BacklogBytes", &c.Limits.BacklogBytes, 256*mib),
		withDefault("Limits.ReadAheadBytes", &c.Limits.ReadAheadBytes, mib),
		withDefault("Limits.StderrLines", &c.Limits.StderrLines, 400),
		withDefault("Limits.StderrBytes", &c.Limits.StderrBytes, 64<<10),
		withDefault("Limits.QueuedRuns", &c.Limits.QueuedRuns, 100_000),
	}
	if int64(c.MaxTokens) >= 1<<53 {
		errs = append(errs, errors.New("MaxTokens is over 2^53-1"))
	}
	var err error
	if c.Restart, err = c.Restart.Resolve(); err != nil {
		errs = append(errs, fmt.Errorf("in Restart: %w", err))
	}
	if err := errors.Join(errs...); err != nil {
		return c, fmt.Errorf("bad config: %w", err)
	}

	c.Provider = cmp.Or(c.Provider, wire.HostedProvider)
	c.Model = cmp.Or(c.Model, "deepseek-flash")
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	c.Launch.Args, c.Launch.Env, c.Launch.AddEnv = slices.Clone(c.Launch.Args), slices.Clone(c.Launch.Env), slices.Clone(c.Launch.AddEnv)
	return c, nil
}

// InitializeParams returns the handshake that a resolved c calls for.
func (c Config) InitializeParams() wire.InitializeParams {
	return wire.InitializeParams{
		Cwd: c.Workspace, Provider: c.Provider, Model: c.Model, MaxTokens: c.MaxTokens, ReasoningEffort: c.ReasoningEffort,
		ContextWindow:    c.Endpoint.ContextWindow,
		ApprovalRequests: c.OnApproval != nil,
		Capabilities:     wire.ClientCapabilities{UserQuestions: c.OnQuestion != nil},
	}
}

func withDefault[T int | time.Duration](name string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("%s is negative", name)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

func (c *Config) resolvePaths() (err error) {
	launch := &c.Launch
	if launch.Command == "" {
		return errors.New("Launch.Command is empty")
	}
	if i := slices.IndexFunc(launch.AddEnv, func(pair string) bool { return strings.Index(pair, "=") < 1 }); i >= 0 {
		return fmt.Errorf("Launch.AddEnv[%d] is not NAME=value", i)
	}
	if launch.Dir != "" {
		if launch.Dir, err = existingDir(launch.Dir); err != nil {
			return fmt.Errorf("Launch.Dir: %w", err)
		}
	}
	if launch.StateDir != "" {
		if launch.StateDir, err = filepath.Abs(launch.StateDir); err != nil {
			return fmt.Errorf("Launch.StateDir: %w", err)
		}
	}
	if c.Workspace, err = c.workingDir(cmp.Or(c.Workspace, launch.Dir)); err != nil {
		return fmt.Errorf("%s: %w", "Workspace", err)
	}
	return nil
}

// workingDir checks a folder that tools will write to, and returns its absolute path.
func (c *Config) workingDir(path string) (string, error) {
	dir, err := existingDir(path)
	if err != nil || c.Launch.StateDir == "" {
		return dir, err
	}
	if isWithinAny(c.Launch.StateDir, []string{dir}) {
		return "", fmt.Errorf("%s contains the runtime's state folder %s, which tools must not reach: work in a narrower folder, or keep the state elsewhere", dir, c.Launch.StateDir)
	}
	return dir, nil
}

func existingDir(path string) (string, error) {
	dir, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		err = fmt.Errorf("%s is not a directory", dir)
	}
	return dir, err
}

// isWithinAny reports whether path, once its links are followed, is one of the folders or lies in one.
func isWithinAny(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool {
		return disk.Within(disk.Resolve(path), disk.Resolve(folder))
	})
}
