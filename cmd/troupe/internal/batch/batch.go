// Package batch runs jobs, and describes how each ended in a row and a transcript.
package batch

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
)

// closeGrace is how long the end of a batch waits for its sessions to close. On a
// cluster, closing takes a few round trips, but far longer if the session's owner is gone.
const closeGrace = 2 * time.Second

// Options say how to run a [Plan]. A limit of zero is none.
type Options struct {
	Runner     harness.Runner
	RunOptions func(model string) []harness.RunOption // for a job's own model, which may be empty
	Prices     map[string]*Price                      // by the same
	Settings   Settings
	Results    *durable.Results // takes the transcripts and patches

	Workspace     string              // of the jobs that have none of their own
	MoveSessions  bool                // sessions that began elsewhere move to Workspace
	Workspaces    *isolate.Workspaces // nil if jobs have no copy, setup or check
	CheckOptions  []harness.RunOption // added to a job's own for its check
	Writable      Folders             // on this machine, by sandboxed agents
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

// A Batch runs one Plan.
type Batch struct {
	Options
	onCluster bool
	rows      chan Row
	closing   sync.WaitGroup

	// These are Drain and Halt, which the Batch can also end itself.
	draining, halted context.Context
	drain, halt      context.CancelCauseFunc

	mu       sync.Mutex
	running  map[*job]bool
	finished Spending // by the jobs that have ended
	tokens   int      // spent by all jobs, running ones included
	streak   streak
}

// New returns a Batch. Its Run must be called once.
func New(opts Options) *Batch {
	b := &Batch{Options: opts, rows: make(chan Row), running: map[*job]bool{}}
	b.draining, b.drain = context.WithCancelCause(opts.Drain)
	b.halted, b.halt = context.WithCancelCause(opts.Halt)
	if cluster, ok := opts.Runner.(interface{ Drain() }); ok {
		b.onCluster = true
		context.AfterFunc(b.draining, cluster.Drain) // or the jobs that wait for a node would still start
	}
	return b
}

// Run yields a row for each job as it ends. A job that is never started has none.
// Breaking out of the loop cancels the jobs in flight.
func (b *Batch) Run(ctx context.Context, plan Plan) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer func() {
			defer cancel()
			defer time.AfterFunc(closeGrace, cancel).Stop()
			b.closing.Wait()
		}()
		go func() {
			defer close(b.rows)
			b.runPlan(ctx, plan)
		}()
		wanted := true
		for row := range b.rows {
			if wanted = wanted && yield(row); !wanted {
				cancel()
			}
		}
	}
}

func (b *Batch) runPlan(ctx context.Context, plan Plan) {
	parts := slices.Chunk(plan, 1)
	if b.OnePerFolder {
		parts = slices.Values(plan.ByWorkspace(b.Workspace))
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
				b.runChain(ctx, c)
			}
		})
	}
}

func (b *Batch) runChain(ctx context.Context, c *chain) {
	if b.stopping(ctx) {
		return
	}
	place := &workspace{batch: b, chain: c}
	run := b.Runner.Run
	if c.session == "" {
		defer place.close()
	} else {
		session := b.Runner.Session(c.session)
		run = session.Run
		// An open session can keep its runtime from exiting, so close it. Close in the background, because it
		// waits for any run that timed out. Its error is ignored, since the answers are still valid.
		defer b.closing.Go(func() {
			_ = session.Close(ctx)
			place.close()
		})
	}

	var failed *jobs.Job
	for _, next := range c.jobs {
		if b.stopping(ctx) {
			return
		}
		j := newJob(b, next, place, run)
		switch {
		case failed != nil:
			// Skip the job: its answer would lack the failed turn, and --resume would run the two out of order.
			j.row.Outcome = Outcome{SessionID: c.session, Error: fmt.Sprintf("not run, because job %s of its session failed", failed.ID), ErrorKind: kindSkipped, NotSent: true}
		case !j.run(ctx):
			return
		case j.row.Error != "":
			failed = &next
		}
		b.rows <- j.row
	}
}
