package submitted

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

const (
	claimEvery = 500 * time.Millisecond
	maxClaim   = 1000
	// agentPatience is how long a run whose agent this host cannot get is left to the others.
	agentPatience = 10 * time.Minute
)

// An Attempt is what a Host asks of the bundled runtime, once that has the conversation's lock.
// It always copies the inbox to the log, and ends the runs that must not go on.
type Attempt struct {
	// Job is to be worked on if it is its turn. It may be nil.
	Job *Job
	// Failure, if set, ends that run instead.
	Failure error
	// Value is the typed answer that the run has given.
	Value atomic.Pointer[json.RawMessage]
	// InboxChanged gets a value when there may be new requests.
	InboxChanged <-chan struct{}
	// Serving ends when the run is to be left to another host.
	Serving context.Context

	// Report is set unless the attempt was refused, or its end was not stored.
	Report atomic.Pointer[Report]
}

// IsFor reports whether run is still as the attempt's Job has it. Another host may have worked
// on it since, or the conversation may have been deleted, and the id used again by another tenant.
func (a *Attempt) IsFor(run *Run) bool {
	return a.Job != nil && a.Job.ID == run.ID && a.Job.attempts == run.attempts && sameJSON(a.Job.Submission, run.Submission)
}

// A Report says what a conversation needs after an Attempt.
type Report struct {
	Next   *Job // nil if no run can go on
	Unread bool // its inbox has new requests
}

// A Job is a run whose turn it is.
type Job struct {
	ID string
	*Submission
	attempts int // that had started when it was found
}

// Job returns nil for a nil Run.
func (r *Run) Job() *Job {
	if r == nil {
		return nil
	}
	return &Job{r.ID, r.Submission, r.attempts}
}

// An AgentError means that this host could not get a run's agent.
type AgentError struct{ Cause error }

func (e *AgentError) Error() string { return "AgentFor: " + e.Cause.Error() }
func (e *AgentError) Unwrap() error { return e.Cause }

// Options configure a Host.
type Options struct {
	Queue store.Queue
	// Capacity is how many runs it works on before it looks for no more. With zero it works on none.
	Capacity int
	// Attempt takes an attempt to the runtime, with the agent of its Job if that is to be worked on.
	Attempt func(ctx context.Context, sessionID string, attempt *Attempt) error
	Logger  *zap.Logger
}

// A Host is one program's part in the submitted runs of a store. It is safe for concurrent use.
type Host struct {
	opts Options

	// serving ends when runs are to be handed over, and life when even waiting for them must stop.
	life, serving   context.Context
	close, handOver context.CancelFunc
	working         sync.WaitGroup // added to under mu, while life lasts
	visitEnded      chan struct{}
	cache           viewCache

	mu       sync.Mutex
	started  bool
	visits   map[string]bool // the conversations that it is visiting, and whether they have had a request since
	watches  map[string][]*watch
	refusals map[runKey]refusal
}

// A runKey names a run between two of its attempts.
type runKey struct {
	session, run string
	attempts     int
}

// A refusal says when AgentFor first and last failed for a run.
type refusal struct{ first, last time.Time }

// NewHost returns a Host, which does nothing until it is used or started.
func NewHost(opts Options) *Host {
	h := &Host{
		opts: opts, visitEnded: make(chan struct{}, 1), cache: viewCache{views: map[string]*view{}},
		visits: map[string]bool{}, watches: map[string][]*watch{}, refusals: map[runKey]refusal{},
	}
	h.life, h.close = context.WithCancel(context.Background())
	h.serving, h.handOver = context.WithCancel(h.life)
	return h
}

// Start has the Host look for runs that have none.
func (h *Host) Start() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.started && h.life.Err() == nil {
		h.started = true
		h.working.Go(h.poll)
		if h.opts.Capacity > 0 {
			h.working.Go(h.claim)
		}
	}
}

// HandOver has each run pause at its next step, for another host.
func (h *Host) HandOver() { h.handOver() }

// Close stops the runs where they are, for another host, and waits for the Host's goroutines.
func (h *Host) Close() {
	h.mu.Lock()
	h.close()
	h.mu.Unlock()
	h.working.Wait()
}

// claim visits the conversations that have work and no host, while there is room.
func (h *Host) claim() {
	for {
		h.mu.Lock()
		room := min(maxClaim, h.opts.Capacity-len(h.visits))
		maps.DeleteFunc(h.refusals, func(_ runKey, r refusal) bool { return time.Since(r.last) > agentPatience/10 })
		h.mu.Unlock()

		var ids []string
		if room > 0 {
			_ = guard.Call(func() (err error) { // the next call makes up for one that fails
				ids, err = h.opts.Queue.Claim(h.serving, room)
				return err
			})
		}
		for _, id := range ids {
			h.visit(id, nil)
		}
		var sooner chan struct{}
		if len(ids) >= room { // more may be waiting
			sooner = h.visitEnded
		}
		// The interval varies, so that a host that cannot serve a run is not always the first to find it.
		if !sleep(h.serving, claimEvery/2+rand.N(claimEvery), sooner) { //nolint:gosec // it only spreads the polls
			return
		}
	}
}

// sleep waits for d or for sooner, and reports whether ctx has yet to end.
func sleep(ctx context.Context, d time.Duration, sooner <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-sooner:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// visit does all that a conversation needs, in the background. Job is the one that seems to be next, or nil.
func (h *Host) visit(id string, job *Job) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wake(id)
	_, visiting := h.visits[id]
	if h.serving.Err() != nil {
		return
	}
	if h.visits[id] = visiting; visiting {
		return
	}
	h.working.Go(func() {
		inboxChanged, stop := h.watch(id, inboxOnly)
		defer stop()
		for more := true; more; {
			job, more = h.afterAttempt(id, h.attempt(id, job, inboxChanged))
		}
	})
}

// afterAttempt reports whether the visit goes on, and with which job. Whatever it leaves undone, a later claim finds.
func (h *Host) afterAttempt(id string, report *Report) (job *Job, more bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.wake(id)
	if report != nil && h.opts.Capacity > 0 {
		job = report.Next
	}
	if more = h.serving.Err() == nil && (job != nil || h.visits[id] || report != nil && report.Unread); more {
		h.visits[id] = false
	} else {
		delete(h.visits, id)
		signal(h.visitEnded)
	}
	return job, more
}

// attempt makes one attempt and returns its report, which is nil if it was refused or has failed.
func (h *Host) attempt(id string, job *Job, inboxChanged <-chan struct{}) *Report {
	if h.opts.Capacity == 0 {
		job = nil
	}
	if job == nil && h.isDamaged(id) { // whoever found a job has just looked
		return nil
	}
	attempt := &Attempt{Job: job, InboxChanged: inboxChanged, Serving: h.serving}
	select {
	case <-inboxChanged: // the attempt starts by reading the inbox
	default:
	}
	err := h.opts.Attempt(h.life, id, attempt)
	if attempt.Report.Load() == nil && errors.Is(err, store.ErrDamaged) {
		h.noteDamage(id)
		return nil
	}
	if attempt.Report.Load() == nil && job != nil && h.serving.Err() == nil {
		if failure := h.failureOf(runKey{id, job.ID, job.attempts}, err); failure != nil {
			attempt = &Attempt{Job: job, Failure: failure, Serving: h.serving}
			_ = h.opts.Attempt(h.life, id, attempt) // the report says whether it worked
		}
	}
	return attempt.Report.Load()
}

// failureOf returns the error that a run must end with, if that of its attempt is final.
func (h *Host) failureOf(key runKey, err error) error {
	if _, ok := errors.AsType[*AgentError](err); !ok {
		if errors.Is(err, messages.ErrNotSent) && !errors.Is(err, messages.ErrTryAgain) && !errors.Is(err, messages.ErrClosed) {
			return messages.WithoutNotSent(err) // an earlier attempt may have run it
		}
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r, known := h.refusals[key]
	if r.last = time.Now(); !known {
		r.first = r.last
		h.opts.Logger.Warn("AgentFor failed, so a submitted run is left to other replicas", zap.String("session", key.session), zap.String("run", key.run))
	}
	if h.refusals[key] = r; r.last.Sub(r.first) < agentPatience {
		return nil
	}
	return fmt.Errorf("no replica has taken the run for %v: %w", agentPatience, err)
}
