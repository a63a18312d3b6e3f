// Package batch runs jobs, or checks saved ones again, and describes how each ended in a row and a transcript.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

// closeGrace is how long the end of a batch waits for its sessions to close. On a
// cluster, closing takes a few round trips, but far longer if the session's owner is gone.
const closeGrace = 2 * time.Second

// These are among the reasons why a Batch stops.
var (
	ErrTokensUsedUp = errors.New("tokens of --total-tokens are used up")
	ErrNoTranscript = errors.New("a transcript cannot be saved")
)

// Options say how to run a [Plan]. A limit of zero means no limit.
type Options struct {
	Runner     harness.Runner
	RunOptions func(model string) []harness.RunOption // for a job's own model, which may be empty
	Prices     map[string]*Price                      // also by a job's own model
	Settings   Settings
	Results    *durable.Results

	Workspace     string              // for the jobs that name no workspace
	MoveSessions  bool                // sessions that began elsewhere move to Workspace
	Workspaces    *isolate.Workspaces // nil if jobs have no copy, setup or check
	CheckOptions  []harness.RunOption // added to a job's own for its check
	Writable      []string            // folders that sandboxed agents write to: sorted, and without symlinks
	OnePerFolder  bool                // jobs with the same workspace take turns
	Parallel      int                 // jobs in flight; at least 1
	Timeout       time.Duration       // for each run of a job that has none of its own
	Retries       int
	JobTokens     int
	TotalTokens   int
	EarlierTokens int // count towards TotalTokens
	MaxFailures   int // in a row

	Drain context.Context // once it ends, no job starts
	Halt  context.Context // once it ends, no job takes another step either
}

// A Status is a snapshot of a Batch.
type Status struct {
	Total, Succeeded, Failed int      // a job that fails only its check has succeeded
	Passed, FailedCheck      int      // of those that have succeeded
	Spent                    Spending // so far, by running jobs too
	Elapsed                  time.Duration
	Stopped                  error // why it starts no more jobs, or nil

	Running    int
	Queued     int            // jobs that wait for a cluster's node
	Waiting    int            // running jobs with a model call that waits
	Wait       wire.ModelWait // one of those waits: a failure, if any is
	Longest    jobs.ID        // the running job that started first
	LongestFor time.Duration
}

// A Batch runs one Plan.
type Batch struct {
	Options
	plan      Plan
	began     time.Time
	onCluster bool
	closing   sync.WaitGroup // the sessions that are being closed

	// These are Drain and Halt, which the Batch can also end itself.
	draining, halted context.Context
	drain, halt      context.CancelCauseFunc

	mu      sync.Mutex
	running map[*job]bool
	ended   Status // of the jobs that have ended
	tokens  int    // spent by all jobs, running ones included

	failures     int       // in a row
	firstFailure time.Time // when the first of those ended
}

// New returns a Batch. Its Run must be called once.
func New(opts Options, plan Plan) *Batch {
	b := &Batch{Options: opts, plan: plan, began: time.Now(), running: map[*job]bool{}, ended: Status{Total: plan.Len()}}
	b.draining, b.drain = context.WithCancelCause(opts.Drain)
	b.halted, b.halt = context.WithCancelCause(opts.Halt)
	if cluster, ok := opts.Runner.(interface{ Drain() }); ok {
		b.onCluster = true
		context.AfterFunc(b.draining, cluster.Drain) // or the jobs that wait for a node would still start
	}
	b.addTokens(opts.EarlierTokens)
	return b
}

// Run saves a row as each job ends, and passes it to saved. A job that is never started has none.
// If a row cannot be saved, Run cancels the jobs in flight, and returns the error.
func (b *Batch) Run(ctx context.Context, saved func(Row)) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rows := make(chan Row)
	go b.runPlan(ctx, rows)
	for row := range rows {
		if err != nil {
			continue
		}
		if err = b.Results.Append(JSONLine(row)); err != nil {
			cancel()
			continue
		}
		b.count(row)
		saved(row)
	}
	defer time.AfterFunc(closeGrace, cancel).Stop()
	b.closing.Wait()
	return err
}

func (b *Batch) runPlan(ctx context.Context, rows chan<- Row) {
	defer close(rows)
	parts := slices.Chunk(b.plan, 1)
	if b.OnePerFolder {
		parts = slices.Values(b.plan.ByWorkspace(b.Workspace))
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	slots := make(chan struct{}, b.Parallel)
	for part := range parts {
		if slots <- struct{}{}; b.stopping(ctx) {
			return
		}
		workers.Go(func() {
			defer func() { <-slots }()
			for _, c := range part {
				b.runChain(ctx, c, rows)
			}
		})
	}
}

func (b *Batch) runChain(ctx context.Context, c *chain, rows chan<- Row) {
	if b.stopping(ctx) {
		return
	}
	send := b.Runner.Run
	if c.session == "" {
		defer c.closeWorkspace()
	} else {
		session := b.Runner.Session(c.session)
		send = session.Run
		// An open session can keep its runtime from exiting, so close it. Close in the background, because it
		// waits for any run that timed out. Its error is ignored, since the answers are still valid.
		defer b.closing.Go(func() {
			_ = session.Close(ctx)
			c.closeWorkspace()
		})
	}

	var failed *jobs.Job
	for _, next := range c.jobs {
		if b.stopping(ctx) {
			return
		}
		j := newJob(b, c, next, send)
		switch {
		case failed != nil:
			// Skip the job: its answer would lack the failed turn, and --resume would run the two out of order.
			j.row.Outcome = Outcome{SessionID: c.session, Error: fmt.Sprintf("not run, because job %s of its session failed", failed.ID), ErrorKind: kindSkipped, NotSent: true}
		case !b.runJob(ctx, j):
			return
		case j.row.Error != "":
			failed = &next
		}
		rows <- j.row
	}
}

// runJob counts j as running until it has ended, and reports whether it has a row.
func (b *Batch) runJob(ctx context.Context, j *job) bool {
	b.locked(func() { b.running[j] = true })
	defer b.locked(func() {
		delete(b.running, j)
		b.ended.Spent = b.ended.Spent.Plus(j.price.Of(j.usage))
	})
	defer j.closeTranscript()
	if j.chain.saved != nil {
		return j.recheck(ctx)
	}
	return j.run(ctx)
}

func (b *Batch) locked(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *Batch) count(row Row) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if row.Error != "" {
		b.ended.Failed++
		return
	}
	b.ended.Succeeded++
	if row.Check != nil && row.Check.Passed {
		b.ended.Passed++
	} else if row.Check != nil {
		b.ended.FailedCheck++
	}
}

// Status returns a snapshot.
func (b *Batch) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.ended
	s.Elapsed, s.Stopped = time.Since(b.began), b.stopped()
	for j := range b.running {
		if j.started.IsZero() {
			s.Queued++
			continue
		}
		s.Running++
		s.Spent = s.Spent.Plus(j.price.Of(j.usage))
		if age := time.Since(j.started); age >= s.LongestFor {
			s.Longest, s.LongestFor = j.ID, age
		}
		if j.wait != nil {
			if s.Waiting++; j.wait.Code >= s.Wait.Code { // any fixed choice keeps the display from flickering
				s.Wait = *j.wait
			}
		}
	}
	return s
}

func (b *Batch) stopped() error { return cmp.Or(context.Cause(b.halted), context.Cause(b.draining)) }

func (b *Batch) stopping(ctx context.Context) bool { return ctx.Err() != nil || b.stopped() != nil }

// addTokens halts the Batch if n more use up its tokens. Once it runs, the caller holds b.mu.
func (b *Batch) addTokens(n int) {
	if b.tokens += n; b.TotalTokens > 0 && b.tokens >= b.TotalTokens {
		b.halt(fmt.Errorf("the %d %w", b.TotalTokens, ErrTokensUsedUp))
	}
}

// noteEnd stops the Batch if err, the error of a job that started at began, means that the other jobs would fail too.
func (b *Batch) noteEnd(began time.Time, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// A key that only one of a cluster's nodes has had refused gives try_again, not auth, since the others can go on.
	switch kind := errorKind(err); {
	case kind == "auth":
		b.halt(errors.New("the provider refused the API key"))
	case kind == "no_balance":
		b.halt(errors.New("the provider's account has no balance"))
	case err == nil:
		b.failures, b.firstFailure = 0, time.Time{}
	case kind == "limit": // the user asked for that, and it says nothing about other jobs
	case began.Before(b.firstFailure): // one crash or outage fails all the running jobs, and counts once
	default:
		b.firstFailure = cmp.Or(b.firstFailure, time.Now())
		if b.failures++; b.failures == b.MaxFailures {
			b.drain(fmt.Errorf("%d jobs failed in a row (--max-failures)", b.MaxFailures))
		}
	}
}
