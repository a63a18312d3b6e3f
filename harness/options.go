package harness

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// A RunOption changes one run, or each run of a fan-out.
type RunOption func(*runOptions)

type runOptions struct {
	messages.CallRequest
	agent     *Agent
	answer    *answerType
	observers []func(Update) error
	retries   int
	parallel  int
	timeLimit time.Duration
	metadata  map[string]string
	runID     string // of a submitted run
	err       error
}

// WithBlocks adds content after the prompt's text, which may then be empty.
func WithBlocks(blocks ...Block) RunOption {
	return func(o *runOptions) { o.Content = append(o.Content, blocks...) }
}

// WithObserver has observe see the run as it goes, on the caller's goroutine.
// If it panics, the run is cancelled with a [*PanicError]. In a fan-out, the
// runs call it concurrently.
func WithObserver(observe func(Update)) RunOption {
	return func(o *runOptions) {
		o.observers = append(o.observers, func(u Update) (err error) {
			defer guard.Recover(&err)
			observe(u)
			return nil
		})
	}
}

// WithoutHistory leaves the Result's Events and Notifications empty, for
// callers who want only the answer or the stream.
func WithoutHistory() RunOption { return func(o *runOptions) { o.NoHistory = true } }

// UntilFirstIdle ends the run when the root session first goes idle, as the
// official SDKs do, even if background subagents are still at work. Their
// outcomes then reach the conversation later, and the agent's reply to one may
// be the FinalResponse of the run that is under way. A later turn with an Agent stops them.
func UntilFirstIdle() RunOption { return func(o *runOptions) { o.FirstIdle = true } }

// WithRetry sends a one-shot run again, up to n times, if its runtime dies.
// Its side effects may then happen twice, and an observer sees every attempt.
func WithRetry(n int) RunOption { return func(o *runOptions) { o.retries = n } }

// WithTokenBudget cancels the run, with a [*LimitError], once it, its subagents and
// the runs that its tools start have used more than tokens. Every attempt at a model call counts,
// and none starts once the budget is used up, so a budget of zero allows nothing.
// A runtime that cannot cancel gives errors.ErrUnsupported.
func WithTokenBudget(tokens int) RunOption { return func(o *runOptions) { o.TokenBudget = &tokens } }

// WithWorkingDir makes dir the session's working directory, from this run on.
// A runtime that has one for all sessions gives errors.ErrUnsupported. An empty dir sets none.
func WithWorkingDir(dir string) RunOption { return func(o *runOptions) { o.Dir = o.absolute(dir) } }

// WithHome makes the folder dir the home of this run's confined commands, in place of one that ends with the session.
// So what [Harness.Exec] installs there is kept for a run. It may not lie in a folder that the session can write to.
// It is not for stock runtimes, clusters or submitted runs. An empty dir sets none.
func WithHome(dir string) RunOption { return func(o *runOptions) { o.Home = o.absolute(dir) } }

func (o *runOptions) absolute(dir string) string {
	if dir == "" { // Abs would give the agent the program's own directory
		return ""
	}
	dir, err := filepath.Abs(dir)
	o.err = errors.Join(o.err, err)
	return dir
}

// MustResume gives [ErrSessionLost] if the conversation has no history to
// resume. Use it for ids that an earlier program started.
func MustResume() RunOption { return func(o *runOptions) { o.MustResume = true } }

// WithTenant names whose run it is. Tenants' waiting runs, and their model calls, are served in turn.
// A tenant's run whose tools use files gives [ErrInvalid] unless it has a working directory, or Config.Workspace is set.
func WithTenant(tenant string) RunOption { return func(o *runOptions) { o.Tenant = tenant } }

// WithParallel sets how many runs a fan-out keeps going. The default fills the pool.
func WithParallel(n int) RunOption { return func(o *runOptions) { o.parallel = n } }

func newRunOptions(sessionID, text string, opts []RunOption) (*runOptions, error) {
	o := new(runOptions)
	o.SessionID = sessionID
	if text != "" {
		o.Content = []Block{Text(text)}
	}
	for _, opt := range opts {
		opt(o)
	}
	switch {
	case o.retries < 0 || o.parallel < 0:
		o.err = errors.New("WithRetry or WithParallel is negative")
	case o.retries > 0 && sessionID != "":
		o.err = errors.New("WithRetry is for one-shot runs")
	}
	if o.err != nil {
		return o, messages.NotSent(fmt.Errorf("%w: %w", ErrInvalid, o.err))
	}
	return o, nil
}
