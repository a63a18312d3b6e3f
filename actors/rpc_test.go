package actors

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An rpcTest is an rpc whose lines wait until the test writes them.
type rpcTest struct {
	*rpc
	lines   []*outgoing
	results chan string
	errs    chan error
}

func newRPCTest() *rpcTest {
	r := &rpcTest{results: make(chan string, 9), errs: make(chan error, 9)}
	r.rpc = newRPC(func(line *outgoing) { r.lines = append(r.lines, line) }, func() string { return "last words" })
	return r
}

func (r *rpcTest) done(result []byte, err error) {
	if err != nil {
		r.errs <- err
	} else {
		r.results <- string(result)
	}
}

func (r *rpcTest) ask(ctx context.Context) {
	r.start(ctx, "m", nil, time.Minute, r.done)
}

func TestRPCPairsResponsesByID(t *testing.T) {
	r := newRPCTest()
	for range 3 {
		r.ask(t.Context())
	}
	must.Equal(t, string(r.lines[1].take()), `{"jsonrpc":"2.0","id":2,"method":"m"}`+"\n")
	for _, id := range []string{"2", "2", "9", `"2"`, "1"} {
		r.deliver(&wire.RPC{ID: []byte(id), Result: []byte(id)})
	}
	r.deliver(&wire.RPC{ID: []byte("3"), Error: []byte(`{"code":7,"message":"no"}`)})
	must.Equal(t, fmt.Sprint(len(r.results), <-r.results, <-r.results), "221")
	must.Equal(t, must.As[*messages.RPCError](t, <-r.errs).Code, 7)
	must.Equal(t, len(r.pending), 0)
}

func TestRPCWithdrawsWhatNobodyWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, began := newRPCTest(), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		r.ask(ctx)
		r.ask(t.Context())
		cancel()
		must.Is(t, <-r.errs, context.Canceled)
		must.Equal(t, *must.As[*messages.RequestTimeoutError](t, <-r.errs), messages.RequestTimeoutError{Method: "m", Timeout: time.Minute, Stderr: "last words"})
		must.Equal(t, time.Since(began), time.Minute)
		must.True(t, r.timedOutSince(began), "the timeout was recorded")
		must.Equal(t, len(r.lines[0].take())+len(r.lines[1].take()), 0)
	})
}

func TestRPCKnowsWhatAnEndedProcessNeverGot(t *testing.T) {
	r, exit := newRPCTest(), errors.New("exit")
	r.ask(t.Context())
	r.lines[0].take() // the Writer has begun on the first
	r.ask(t.Context())
	r.hold()
	r.ask(t.Context())
	r.shutdown(t.Context(), time.Minute, r.done)
	must.Equal(t, len(r.lines[1].take())+len(r.lines[2].take()), 0)
	must.Contain(t, string(r.lines[3].take()), "shutdown")
	must.Equal(t, len(r.errs), 0)

	r.close(exit)
	r.ask(t.Context())
	for i, want := range []error{nil, exit, exit, nil, exit} {
		err := <-r.errs
		must.Is(t, err, exit)
		must.True(t, errors.Is(driver.UnsentCause(err), want), "request %d is unsent because of %v, want %v", i+1, driver.UnsentCause(err), want)
	}
}
