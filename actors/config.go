package actors

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

// A Launch says how to start a runtime. It is [messages.Launch].
type Launch = messages.Launch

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
	host      *host.Host
	newDriver func() (driver.Runtime, error)
	start     func(proc.Spec) (process, error)
	// dispatcher runs the actors below a Runtime. The synchronized one runs an idle
	// actor on its sender's goroutine, which saves a wake-up for each message.
	dispatcher actor.Dispatcher
}

func newSettings(cfg Config) (*settings, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	h, err := host.New(cfg.hostConfig())
	if err != nil {
		return nil, err
	}
	return &settings{
		Config: cfg, host: h, newDriver: drivers(h, cfg.maxCommands()),
		start: startOSProcess, dispatcher: actor.NewSynchronizedDispatcher(300),
	}, nil
}

// childProps returns the Props of an actor below a Runtime.
func (s *settings) childProps(producer actor.Producer) *actor.Props {
	return actor.PropsFromProducer(producer, actor.WithDispatcher(s.dispatcher))
}

// Resolve checks c and fills in its defaults. An error names the field.
func (c Config) Resolve() (Config, error) {
	const mib = 1 << 20
	errs := []error{
		c.resolveHostConfig(),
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

func withDefault[T int | time.Duration](name string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("%s is negative", name)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}
