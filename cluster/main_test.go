package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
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

// patience turns a hang into a failure. No passing test comes near it.
func patience(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-patience(t).Done():
		t.Fatal("waited in vain")
		panic("unreachable")
	}
}

// eventually polls, for the few states that no event announces.
func eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for ctx := patience(t); !holds(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("waited in vain")
		}
	}
}

func answer(t testing.TB, on runner, prompt string, opts ...harness.RunOption) *harness.Result {
	t.Helper()
	result, err := on.Run(patience(t), prompt, opts...)
	check(t, err)
	return result
}

func expect(t testing.TB, on runner, prompt, want string) {
	t.Helper()
	equal(t, answer(t, on, prompt).FinalResponse, want)
}

func expectOutcome(t testing.TB, c <-chan harness.Outcome, want string) {
	t.Helper()
	outcome := receive(t, c)
	check(t, outcome.Err)
	equal(t, outcome.Result.FinalResponse, want)
}

func failure(t testing.TB, on runner, prompt string, opts ...harness.RunOption) error {
	t.Helper()
	_, err := on.Run(patience(t), prompt, opts...)
	if err == nil {
		t.Fatalf("%.40q succeeded", prompt)
	}
	return err
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.300v, want %.300v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func mentions(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Fatalf("got %v, want an error with %q", err, part)
	}
}

func is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
}

func as[E error](t testing.TB, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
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
