// Package must holds the few assertions and waits that Troupe's tests share.
package must

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

// Context turns a hang into a failure. No passing test comes near its deadline.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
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
			t.Fatalf("%.600q lacks %q", text, part)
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

// Receive waits for a value.
func Receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-Context(t).Done():
		t.Fatal("waited in vain")
	}
	return value
}

// Eventually polls, for the few states that no event announces.
func Eventually(t testing.TB, holds func() bool) {
	t.Helper()
	for ctx := Context(t); !holds(); time.Sleep(time.Millisecond) {
		if ctx.Err() != nil {
			t.Fatal("waited in vain")
		}
	}
}
