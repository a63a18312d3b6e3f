// Package must holds the few assertions and waits that Troupe's tests share.
package must

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

// timeout limits every wait. No passing test comes near it.
const timeout = 2 * time.Minute

// Context returns a context with a deadline, which turns a hang into a failure.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// Get returns value, and panics on an error.
func Get[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// OK fails on an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// True fails unless condition holds. what says what should be true, and is a format for args.
func True(t testing.TB, condition bool, what string, args ...any) {
	t.Helper()
	if !condition {
		t.Fatalf("not true: %s", fmt.Sprintf(what, args...))
	}
}

// Equal fails unless got is want.
func Equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.600v, want %.600v", fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Contain fails unless text has every part.
func Contain(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%.600q does not contain %q", text, part)
		}
	}
}

// NotContain fails if text has any of the parts.
func NotContain(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("%.600q contains %q, and must not", text, part)
		}
	}
}

// Is fails unless err matches every target.
func Is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got %v, want %v", err, target)
		}
	}
}

// As returns the E in err, or fails.
func As[E error](t testing.TB, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got %v, want a %T", err, typed)
	}
	return typed
}

// Receive waits for a value on c.
func Receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	ctx := Context(t)
	select {
	case value = <-c:
	case <-ctx.Done():
		t.Fatalf("no %v arrived on the channel: %s", reflect.TypeFor[T](), whyWaitEnded(ctx))
	}
	return value
}

// Eventually polls until holds returns true. Use it only for states that no event announces.
func Eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for ctx := Context(t); !holds(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatalf("the condition at %s is still false: %s", sourceOf(holds), whyWaitEnded(ctx))
		}
	}
}

func whyWaitEnded(ctx context.Context) string {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Sprint("timed out after ", timeout)
	}
	return "the test has ended"
}

// sourceOf returns the file and line where f is defined.
func sourceOf(f func() bool) string {
	fn := runtime.FuncForPC(reflect.ValueOf(f).Pointer())
	file, line := fn.FileLine(fn.Entry())
	return fmt.Sprint(filepath.Base(file), ":", line)
}
