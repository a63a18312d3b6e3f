package harness

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// An Outcome is how one run of a fan-out ended.
type Outcome struct {
	// Index is the position of the run's prompt in the input, from 0.
	Index int
	// Result and Err are what Run returned.
	Result *Result
	Err    error
}

// inputGrace is how long a fan-out that has ended waits for its input to
// return. An input that is blocked, on a channel say, cannot be interrupted.
const inputGrace = 100 * time.Millisecond

// FanOut runs each prompt as a one-shot run, and yields the outcomes as they
// finish. It takes a prompt from the input, on a goroutine of its own, only
// while it has fewer runs going than [WithParallel] allows. Its runs wait for
// room, and never get [ErrOverloaded].
//
// Leaving the loop cancels the rest. If ctx ends before the input does, the
// last outcome has ctx's error and the index of the first prompt that was not run.
func (r *runner) FanOut(ctx context.Context, prompts iter.Seq[string], opts ...RunOption) iter.Seq[Outcome] {
	opts = append(slices.Clip(opts), func(o *runOptions) { o.WaitForRoom = true })
	return func(yield func(Outcome) bool) {
		o, _ := newRunOptions("", "", opts) // each run reports bad options itself
		parallel := cmp.Or(max(0, o.parallel), r.parallel)
		ctx, cancel := context.WithCancel(ctx)
		in := startInput(ctx, prompts)
		outcomes := make(chan Outcome)
		started, running := 0, 0
		defer func() {
			cancel()
			for ; running > 0; running-- {
				<-outcomes
			}
			in.wait()
		}()

		exhausted := false
		for reading := true; reading || running > 0; {
			ask, next, cancelled := in.wanted, in.prompts, ctx.Done()
			if !reading {
				ask, next, cancelled = nil, nil, nil
			} else if running == parallel {
				ask = nil
			}
			select {
			case ask <- struct{}{}:
			case prompt, ok := <-next:
				if !ok {
					reading, exhausted = false, in.exhausted
					in.repanic()
					continue
				}
				go func(index int) {
					outcome := Outcome{Index: index}
					defer func() {
						if outcome.Result == nil && outcome.Err == nil { // an observer has ended this goroutine
							outcome.Err = guard.Exited()
						}
						outcomes <- outcome
					}()
					outcome.Result, outcome.Err = r.Run(ctx, prompt, opts...)
				}(started)
				started, running = started+1, running+1
			case <-cancelled:
				reading, exhausted = false, in.wait() && in.exhausted
			case outcome := <-outcomes:
				if running--; !yield(outcome) {
					return
				}
			}
		}
		if !exhausted {
			yield(Outcome{Index: started, Err: messages.NotSent(cmp.Or(ctx.Err(), context.Canceled))})
		}
	}
}

// RunAll is FanOut for a slice. It returns an outcome for every prompt, in their order.
func (r *runner) RunAll(ctx context.Context, prompts []string, opts ...RunOption) []Outcome {
	outcomes := make([]Outcome, len(prompts))
	next := 0 // runs start in order, so those from this index on never started
	for outcome := range r.FanOut(ctx, slices.Values(prompts), opts...) {
		if outcome.Index < len(outcomes) {
			outcomes[outcome.Index], next = outcome, max(next, outcome.Index+1)
		}
	}
	for i := next; i < len(outcomes); i++ {
		outcomes[i] = Outcome{Index: i, Err: messages.NotSent(ctx.Err())}
	}
	return outcomes
}

// An input runs an iterator on its own goroutine, so that outcomes are yielded
// while the iterator blocks. It advances the iterator once for each value sent on wanted.
type input struct {
	wanted   chan struct{}
	prompts  chan string
	returned chan struct{}
	// These are set before prompts and returned are closed.
	exhausted bool
	panicked  any
}

func startInput(ctx context.Context, prompts iter.Seq[string]) *input {
	in := &input{wanted: make(chan struct{}), prompts: make(chan string), returned: make(chan struct{})}
	awaitDemand := func() bool {
		select {
		case <-in.wanted:
			return ctx.Err() == nil
		case <-ctx.Done():
			return false
		}
	}
	go func() {
		defer close(in.returned)
		defer close(in.prompts)
		defer func() { in.panicked = recover() }()
		if !awaitDemand() {
			return
		}
		for prompt := range prompts {
			select {
			case in.prompts <- prompt:
			case <-ctx.Done():
				return
			}
			if !awaitDemand() {
				return
			}
		}
		in.exhausted = true
	}()
	return in
}

// wait reports whether the iterator returned within inputGrace.
func (in *input) wait() bool {
	select {
	case <-in.returned:
		return true
	case <-time.After(inputGrace):
		return false
	}
}

// repanic raises the iterator's panic on the goroutine that ranges over the fan-out.
func (in *input) repanic() {
	if in.panicked != nil {
		panic(in.panicked)
	}
}
