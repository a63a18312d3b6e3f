package batch

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/troupe/troupe/harness"
)

// A Plan is the jobs that are left to run, in chains that do not depend on each other.
type Plan []*chain

// A chain is a one-shot job, or a session's jobs in file order.
type chain struct {
	session string
	jobs    []Job
	resumes bool // an earlier batch ran some of its jobs, so their history must be there
}

// NewPlan leaves out the jobs that are done.
func NewPlan(jobs []Job, done func(Job) bool) Plan {
	var plan Plan
	sessions := map[string]*chain{}
	for _, job := range jobs {
		c := sessions[job.Session]
		if c == nil || job.Session == "" {
			c = &chain{session: job.Session}
			sessions[job.Session] = c
		}
		if done(job) {
			c.resumes = true
		} else if c.jobs = append(c.jobs, job); len(c.jobs) == 1 {
			plan = append(plan, c)
		}
	}
	return plan
}

// Len counts the jobs.
func (p Plan) Len() (jobs int) {
	for _, c := range p {
		jobs += len(c.jobs)
	}
	return jobs
}

// NewSessions returns the sessions that have no finished job from an earlier batch.
func (p Plan) NewSessions() map[string]bool {
	sessions := map[string]bool{}
	for _, c := range p {
		if c.session != "" && !c.resumes {
			sessions[c.session] = true
		}
	}
	return sessions
}

// closeGrace is how long the end of a batch waits for its sessions to close. On a
// cluster, closing takes a few round trips, but far longer if the session's owner is gone.
const closeGrace = 2 * time.Second

// Options say how to run a [Plan].
type Options struct {
	Parallel int             // jobs in flight; at least 1
	Timeout  time.Duration   // for each job; zero for none
	Drain    <-chan struct{} // no job starts once it is closed
	MoveTo   string          // if set, the working directory of each session from now on
}

// Run yields a row for each job as it ends. A job that is never started has none.
// Breaking out of the loop cancels the jobs in flight.
func (p Plan) Run(ctx context.Context, runner harness.Runner, opts Options) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		ctx, cancel := context.WithCancel(ctx)
		e := &execution{Options: opts, runner: runner, rows: make(chan Row)}
		defer func() {
			defer cancel()
			defer time.AfterFunc(closeGrace, cancel).Stop()
			e.closing.Wait()
		}()

		chains := make(chan *chain, len(p))
		for _, c := range p {
			chains <- c
		}
		close(chains)
		var workers sync.WaitGroup
		for range min(opts.Parallel, len(p)) {
			workers.Go(func() {
				for c := range chains {
					e.runChain(ctx, c)
				}
			})
		}
		go func() {
			workers.Wait()
			close(e.rows)
		}()

		wanted := true
		for row := range e.rows {
			if wanted = wanted && yield(row); !wanted {
				cancel()
			}
		}
	}
}

type execution struct {
	Options
	runner  harness.Runner
	rows    chan Row
	closing sync.WaitGroup
}

func (e *execution) stopping(ctx context.Context) bool {
	select {
	case <-e.Drain:
		return true
	default:
		return ctx.Err() != nil
	}
}

func (e *execution) runChain(ctx context.Context, c *chain) {
	if e.stopping(ctx) {
		return
	}
	run, opts := e.runner.Run, []harness.RunOption{harness.WithoutHistory()}
	if c.session != "" {
		session := e.runner.Session(c.session)
		if run = session.Run; c.resumes {
			opts = append(opts, harness.MustResume())
		}
		if e.MoveTo != "" {
			opts = append(opts, harness.WithWorkingDir(e.MoveTo))
		}
		// An open session can keep its runtime from exiting, so close it. Close in the background, because it
		// waits for any run that timed out. Its error is ignored, since the answers are still valid.
		defer e.closing.Go(func() { _ = session.Close(ctx) })
	}

	var failed *Job
	for _, job := range c.jobs {
		if e.stopping(ctx) {
			return
		}
		row := Row{ID: job.ID, JobHash: job.hash()}
		if failed != nil {
			// Skip the job: its answer would lack the failed turn, and --resume would run the two out of order.
			row.Outcome = Outcome{SessionID: c.session, Error: fmt.Sprintf("not run, because job %s of its session failed", failed.ID), ErrorKind: "skipped", NotSent: true}
		} else {
			began := time.Now()
			result, err := Within(ctx, e.Timeout, func(ctx context.Context) (*harness.Result, error) { return run(ctx, job.Prompt, opts...) })
			if errors.Is(err, harness.ErrNotSent) && e.stopping(ctx) {
				return
			}
			if row.Outcome = NewOutcome(result, err, time.Since(began)); err != nil {
				failed = &job
			}
		}
		e.rows <- row
	}
}

// Within calls run under a time limit, unless that is zero.
func Within(ctx context.Context, limit time.Duration, run func(context.Context) (*harness.Result, error)) (*harness.Result, error) {
	if limit == 0 {
		return run(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	result, err := run(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("not done within %v: %w", limit, err)
	}
	return result, err
}
