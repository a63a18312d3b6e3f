package actors

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/runtimes"
	"github.com/troupe/troupe/internal/stack"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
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

// Config says how a Pool or a Runtime supervises. harness.Config describes the fields, and
// its method Actors returns a Config whose runtimes also have its model, tools and store.
type Config struct {
	Launch Launch
	// Drivers is set by harness.Config.Actors. Without it, all other settings of the runtimes have their defaults.
	Drivers driver.Factory

	Runtimes, MaxRunsPerRuntime, RecycleAfter int

	InitializeTimeout, RequestTimeout        time.Duration
	ShutdownTimeout, EOFGrace, TermGrace     time.Duration
	ProbeAfter, ProbeTimeout                 time.Duration
	AbandonGrace, SubagentGrace, SessionIdle time.Duration

	Restart supervisor.Policy
	Limits  Limits
	Logger  *zap.Logger
}

// Capacity returns how many runs a Pool with a resolved c keeps in flight.
func (c Config) Capacity() int { return c.Runtimes * c.MaxRunsPerRuntime }

// settings is a resolved Config, and what only this package chooses. Nobody changes it once actors have it.
type settings struct {
	Config
	noHandshake bool // the sender of messages.Request does it
	start       func(proc.Spec) (process, error)
	// dispatcher runs the actors below a Runtime. The synchronized one runs an idle
	// actor on its sender's goroutine, which saves a wake-up for each message.
	dispatcher actor.Dispatcher
}

func newSettings(cfg Config) (*settings, error) {
	cfg, err := cfg.Resolve()
	if err == nil && cfg.Drivers == nil {
		cfg.Drivers, err = runtimes.Default(cfg.Launch)
	}
	if err != nil {
		return nil, fmt.Errorf("bad config: %w", err)
	}
	return &settings{Config: cfg, start: startOSProcess, dispatcher: actor.NewSynchronizedDispatcher(300)}, nil
}

// childProps returns the Props of an actor below a Runtime.
func (s *settings) childProps(producer actor.Producer) *actor.Props {
	return actor.PropsFromProducer(producer, actor.WithDispatcher(s.dispatcher), cheapMailbox)
}

// cheapMailbox costs less to make than the default, and each run needs two.
var cheapMailbox = actor.WithMailbox(actor.UnboundedLockfree())

// Resolve checks c and fills in its defaults. An error names the field.
func (c Config) Resolve() (Config, error) {
	const mib = 1 << 20
	errs := []error{
		withDefault("Runtimes", &c.Runtimes, 1),
		withDefault("MaxRunsPerRuntime", &c.MaxRunsPerRuntime, 64),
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
	var err error
	if c.Restart, err = c.Restart.Resolve(); err != nil {
		errs = append(errs, fmt.Errorf("in Restart: %w", err))
	}
	if c.Launch.Hosted && c.RecycleAfter == 0 {
		c.RecycleAfter = -1 // a runtime in the host's process frees all that a session had
	}
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	return c, errors.Join(errs...)
}

func withDefault[T int | time.Duration](name string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("%s is negative", name)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

// A goDispatcher is proto.actor's default, which starts a goroutine whenever an idle actor gets
// a message. That goroutine also runs the actors below, so it needs a deep stack.
type goDispatcher struct{}

func (goDispatcher) Throughput() int { return 300 }

func (goDispatcher) Schedule(run func()) {
	go func() {
		stack.Grow()
		run()
	}()
}
