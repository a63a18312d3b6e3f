package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

func TestMain(m *testing.M) {
	harnesstest.Main()
	if role := os.Getenv(roleVariable); role != "" {
		play(role)
		return
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}

type runner interface {
	Run(context.Context, string, ...harness.RunOption) (*harness.Result, error)
}

func begin(ctx context.Context, on runner, prompt string, opts ...harness.RunOption) <-chan harness.Outcome {
	outcome := make(chan harness.Outcome, 1)
	go func() {
		result, err := on.Run(ctx, prompt, opts...)
		outcome <- harness.Outcome{Result: result, Err: err}
	}()
	return outcome
}

func answer(t testing.TB, on runner, prompt string, opts ...harness.RunOption) *harness.Result {
	t.Helper()
	result, err := on.Run(must.Context(t), prompt, opts...)
	must.OK(t, err)
	return result
}

func expect(t testing.TB, on runner, prompt, want string) {
	t.Helper()
	must.Equal(t, answer(t, on, prompt).FinalResponse, want)
}

func expectOutcome(t testing.TB, c <-chan harness.Outcome, want string) {
	t.Helper()
	outcome := must.Receive(t, c)
	must.OK(t, outcome.Err)
	must.Equal(t, outcome.Result.FinalResponse, want)
}

func failure(t testing.TB, on runner, prompt string, opts ...harness.RunOption) error {
	t.Helper()
	_, err := on.Run(must.Context(t), prompt, opts...)
	if err == nil {
		t.Fatalf("%.40q succeeded", prompt)
	}
	return err
}

func mentions(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got %v, want an error with %q", err, part)
	}
}

func mayHaveRun(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, harness.ErrNotSent) {
		t.Fatalf("%v claims that the prompt was not sent", err)
	}
}

// numbered returns n different prompts that start with prefix.
func numbered(prefix string, n int) []string {
	prompts := make([]string, n)
	for i := range prompts {
		prompts[i] = fmt.Sprint(prefix, " ", i)
	}
	return prompts
}
