package harness

import (
	"context"
	"errors"
	"sync"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/submitted"
	"github.com/troupe/troupe/messages"
)

// A Harness runs prompts on a supervised pool of runtimes. It is safe for concurrent use.
type Harness struct {
	runner
	tree      *tree
	host      *host.Host
	limits    Limits
	submitted *submitted.Host // nil unless the runtime and the store can hold submitted runs
	telemetry *telemetry
	config    Config       // see [LocalBackend.Config]
	commands  sync.RWMutex // read-locked by each call of Exec
}

var _ Runner = (*Harness)(nil)

// New checks cfg, and names the field that is wrong. It starts no process.
func New(cfg Config) (*Harness, error) {
	resolved, shared, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	props, err := actors.PoolProps(resolved)
	if err != nil {
		return nil, err
	}
	h := &Harness{tree: startTree(props), host: shared, limits: resolved.Limits}
	h.runner = runner{backend: BackendOf(h), local: h, parallel: resolved.Capacity()}
	cfg.Launch, cfg.Workspace, cfg.Provider, cfg.Model = shared.Launch, shared.Cwd, shared.Provider, shared.Model
	h.config = cfg
	h.submitted = h.newSubmittedHost(resolved)
	if h.telemetry, err = newTelemetry(cfg.instruments(), shared, h.Stats); err != nil {
		h.tree.close()
		return nil, err
	}
	return h, nil
}

// Start starts Config.Runtimes runtimes now, and waits until they are ready.
// Without it, they start as runs need them. If ctx ends first, they go on starting.
//
// With Config.AgentFor, the Harness also takes over submitted runs from now on. It does so too once it has been used for one.
func (h *Harness) Start(ctx context.Context) error {
	if h.submitted != nil && h.config.AgentFor != nil {
		h.submitted.Start()
	}
	return h.tree.start(ctx)
}

// Close fails the runs in flight with [ErrClosed], ends the processes by the
// shutdown ladder, and returns once all are reaped. It may be called again.
// Submitted runs are stopped in mid-step, and left to other replicas.
func (h *Harness) Close() error {
	if h.submitted != nil {
		h.submitted.Close()
	}
	h.tree.close()
	h.awaitCommands()
	return h.telemetry.close()
}

// Shutdown refuses new runs, waits until those that were accepted have ended or
// ctx has, and then closes. It also waits for the Go tools that are still running, even those of cancelled
// runs. Its error matches ctx's if it had to fail any run, or has left a tool running.
//
// Submitted runs are left to other replicas at their next step.
func (h *Harness) Shutdown(ctx context.Context) error {
	if h.submitted != nil {
		h.submitted.HandOver()
	}
	h.tree.send(&messages.Drain{})
	var cut error
	select {
	case <-h.tree.life.Done():
	case <-ctx.Done():
		if h.Stats().Unanswered > 0 {
			cut = ctx.Err()
		}
	}
	if err := h.Close(); err != nil {
		cut = errors.Join(cut, err)
	}
	if err := h.tools.wait(ctx); err != nil {
		return errors.Join(cut, err)
	}
	return cut
}

// Stats returns a snapshot of the runtimes and the queue. After Close it is empty.
func (h *Harness) Stats() Stats {
	stats, err := ask(context.Background(), h.tree, func(reply chan<- *Stats) any { return &messages.GetStats{Reply: reply} })
	if err != nil {
		return Stats{}
	}
	return *stats
}

// Capacity returns how many runs the pool keeps in flight at most, which Config.Runtimes and MaxRunsPerRuntime set.
func (h *Harness) Capacity() int { return h.parallel }

// Subscribe returns the notifications of every runtime that pass filter, which
// may be nil. It outlasts restarts and recycling.
func (h *Harness) Subscribe(filter func(Notification) bool) *Subscription[Notification] {
	return subscribeNotifications(h.tree, h.limits.BacklogBytes, "", filter)
}

// Lifecycle returns the events that the logger gets: starts, failures,
// backoffs, rungs of the ladder, recycling. A slow reader blocks nothing.
func (h *Harness) Lifecycle() *Subscription[LifecycleEvent] {
	s := &Subscription[LifecycleEvent]{feed: messages.NewFeed[LifecycleEvent](h.limits.BacklogBytes)}
	s.attach(h.tree, func(reply chan<- *messages.Done) any { return &messages.WatchLifecycle{Feed: s.feed, Reply: reply} })
	return s
}
