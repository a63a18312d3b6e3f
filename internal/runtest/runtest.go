// Package runtest helps tests run prompts and check the outcome, on a Harness, a Session or a cluster client.
package runtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// A Runner is anything that runs prompts: a Harness, a Session or a cluster client.
type Runner interface {
	Run(ctx context.Context, prompt string, opts ...harness.RunOption) (*harness.Result, error)
}

// Begin starts a run on a new goroutine. The channel gets its outcome.
func Begin(ctx context.Context, on Runner, prompt string, opts ...harness.RunOption) <-chan harness.Outcome {
	outcome := make(chan harness.Outcome, 1)
	go func() {
		result, err := on.Run(ctx, prompt, opts...)
		outcome <- harness.Outcome{Result: result, Err: err}
	}()
	return outcome
}

// Answer runs prompt and returns its result. It fails the test if the run fails.
func Answer(t testing.TB, on Runner, prompt string, opts ...harness.RunOption) *harness.Result {
	t.Helper()
	result, err := on.Run(must.Context(t), prompt, opts...)
	if err != nil {
		t.Fatalf("the run of %.80q failed: %v", prompt, err)
	}
	return result
}

// Expect runs prompt, and fails the test unless the final response is want.
func Expect(t testing.TB, on Runner, prompt, want string, opts ...harness.RunOption) {
	t.Helper()
	if got := Answer(t, on, prompt, opts...).FinalResponse; got != want {
		t.Fatalf("the response to %.80q is %.600q, want %.600q", prompt, got, want)
	}
}

// ExpectOutcome waits for a run that Begin started, and fails the test unless the final response is want.
func ExpectOutcome(t testing.TB, c <-chan harness.Outcome, want string) {
	t.Helper()
	outcome := must.Receive(t, c)
	if outcome.Err != nil {
		t.Fatalf("the run that should answer %.80q failed: %v", want, outcome.Err)
	}
	if got := outcome.Result.FinalResponse; got != want {
		t.Fatalf("the response is %.600q, want %.600q", got, want)
	}
}

// Failure runs prompt and returns its error. It fails the test if the run succeeds.
func Failure(t testing.TB, on Runner, prompt string, opts ...harness.RunOption) error {
	t.Helper()
	_, err := on.Run(must.Context(t), prompt, opts...)
	if err == nil {
		t.Fatalf("the run of %.80q succeeded, want an error", prompt)
	}
	return err
}

// MayHaveRun fails the test if err says that the prompt was never sent.
func MayHaveRun(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, harness.ErrNotSent) {
		t.Fatalf("the error matches ErrNotSent, but the prompt may have run: %v", err)
	}
}

// Numbered returns n different prompts: "prefix 0", "prefix 1" and so on.
func Numbered(prefix string, n int) []string {
	prompts := make([]string, n)
	for i := range prompts {
		prompts[i] = fmt.Sprint(prefix, " ", i)
	}
	return prompts
}

// Transcript returns a conversation's history on one line, such as "user: hi|assistant: hello".
func Transcript(t testing.TB, chat *harness.Session) string {
	t.Helper()
	history, err := chat.History(must.Context(t))
	must.OK(t, err)
	var lines []string
	for _, m := range history {
		lines = append(lines, m.Role+": "+strings.TrimSpace(m.Text))
	}
	return strings.Join(lines, "|")
}
