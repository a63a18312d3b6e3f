package harness

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// An Outcome is how one run of a fan-out ended.
type Outcome struct {
	Index  int // of its prompt in the input
	Result *Result
	Err    error
}

// inputGrace is how long a fan-out that has ended waits for its input to
// return. One that blocks, on a channel say, cannot be interrupted.
const inputGrace = 100 * time.Millisecond

// FanOut runs each prompt as a one-shot run, and yields the outcomes as they
// finish. It pulls a prompt, on a goroutine of its own, only when there is room
// to run it (see [WithParallel]).
//
// Leaving the loop cancels the rest. If ctx ends before the input does, the
// last outcome has ctx's error and the index of the first prompt that was not run.
func (r *runner) FanOut(ctx context.Context, prompts iter.Seq[string], opts ...RunOption) iter.Seq[Outcome] {
	return func(yield func(Outcome) bool) {
		o, _ := newRunOptions("", "", opts) // each run reports bad options itself
		parallel := cmp.Or(max(0, o.parallel), r.parallel)
		ctx, cancel := context.WithCancel(ctx)
		in := pull(ctx, prompts)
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
		for open := true; open || running > 0; {
			next, cancelled := in.prompts, ctx.Done()
			if !open {
				next, cancelled = nil, nil
			} else if running == parallel {
				next = nil
			}
			select {
			case prompt, ok := <-next:
				if !ok {
					open, exhausted = false, in.exhausted
					in.repanic()
					continue
				}
				go func(index int) {
					result, err := r.Run(ctx, prompt, opts...)
					outcomes <- Outcome{index, result, err}
				}(started)
				started, running = started+1, running+1
			case <-cancelled:
				open, exhausted = false, in.wait() && in.exhausted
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
	next := 0 // runs start in order, so those from here on did not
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

// An input is an iterator on its own goroutine, so that outcomes flow while it blocks.
type input struct {
	prompts  chan string
	returned chan struct{}
	// Set before either channel closes:
	exhausted bool
	panicked  any
}

func pull(ctx context.Context, prompts iter.Seq[string]) *input {
	in := &input{prompts: make(chan string), returned: make(chan struct{})}
	go func() {
		defer close(in.returned)
		defer close(in.prompts)
		defer func() { in.panicked = recover() }()
		for prompt := range prompts {
			select {
			case in.prompts <- prompt:
			case <-ctx.Done():
				return
			}
		}
		in.exhausted = true
	}()
	return in
}

// wait reports whether the iterator has returned, within the grace.
func (in *input) wait() bool {
	select {
	case <-in.returned:
		return true
	case <-time.After(inputGrace):
		return false
	}
}

// repanic moves the iterator's panic to the goroutine that ranges over it.
func (in *input) repanic() {
	if in.panicked != nil {
		panic(in.panicked)
	}
}
