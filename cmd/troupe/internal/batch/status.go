package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/wire"
)

// A Status is a snapshot of a Batch.
type Status struct {
	Spent   Spending // so far, by running jobs too
	Running int
	Queued  int // jobs that wait for a cluster's node

	Waiting int            // running jobs with a model call that waits
	Wait    wire.ModelWait // one of those waits: a failure, if any is

	Longest    jobs.ID // the running job that started first
	LongestFor time.Duration
}

// Status returns a snapshot.
func (b *Batch) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, now := Status{Spent: b.finished}, time.Now()
	for j := range b.running {
		if j.started.IsZero() {
			s.Queued++
			continue
		}
		s.Running++
		s.Spent = s.Spent.Plus(spending(j.usage, j.price.Cost(j.usage)))
		if age := now.Sub(j.started); age >= s.LongestFor {
			s.Longest, s.LongestFor = j.ID, age
		}
		s.Waiting += min(1, len(j.waits))
		for _, wait := range j.waits {
			if wait.Code >= s.Wait.Code { // any fixed choice keeps the display from flickering
				s.Wait = wait
			}
		}
	}
	return s
}

// Stopped returns why the Batch started no more jobs, or nil if nothing stopped it.
func (b *Batch) Stopped() error { return cmp.Or(context.Cause(b.halted), context.Cause(b.draining)) }

func (b *Batch) stopping(ctx context.Context) bool { return ctx.Err() != nil || b.Stopped() != nil }

func (b *Batch) start(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running[j] = true
	if !b.onCluster {
		j.started = j.began
	}
}

// startOnNode records that a cluster's node has taken j.
func (b *Batch) startOnNode(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	j.started = time.Now()
}

// setUsage records all that j has used so far, and halts the Batch if that uses up its tokens.
func (b *Batch) setUsage(j *job, usage Usage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tokens, j.usage = b.tokens+usage.Total()-j.usage.Total(), usage
	if err := b.CheckTokens(b.tokens); err != nil {
		b.halt(err)
	}
}

// ErrTokensUsedUp is why a Batch has stopped if it has spent its TotalTokens.
var ErrTokensUsedUp = errors.New("tokens of --total-tokens are used up")

// CheckTokens returns an error if spent and the earlier tokens leave none of TotalTokens.
func (o *Options) CheckTokens(spent int) error {
	if o.TotalTokens > 0 && o.EarlierTokens+spent >= o.TotalTokens {
		return fmt.Errorf("the %d %w", o.TotalTokens, ErrTokensUsedUp)
	}
	return nil
}

// finish records that j has ended with err, and stops the Batch if other jobs would fare no better.
func (b *Batch) finish(j *job, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.running, j)
	b.finished = b.finished.Plus(j.row.Spending())
	// The kind of an unwell node's refused key is try_again, since the other nodes can go on.
	switch kind := errorKind(err); {
	case kind == "auth":
		b.halt(errors.New("the provider refused the API key"))
	case kind == "no_balance":
		b.halt(errors.New("the provider's account has no balance"))
	case err == nil:
		b.streak = streak{}
	case kind == "limit": // the user asked for that, and it says nothing about other jobs
	case b.streak.add(cmp.Or(j.started, j.began)) == b.MaxFailures:
		b.drain(fmt.Errorf("%d jobs failed in a row (--max-failures)", b.MaxFailures))
	}
}

// A streak counts failures in a row.
type streak struct {
	failures int
	since    time.Time // when the first of them ended
}

// add counts the failure of a job that started at began, and returns the count. Jobs that were running
// at the first failure count as one with it, since a single crash or outage fails them all together.
func (s *streak) add(began time.Time) int {
	if s.failures == 0 {
		s.failures, s.since = 1, time.Now()
	} else if !began.Before(s.since) {
		s.failures++
	}
	return s.failures
}
