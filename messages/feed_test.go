package messages_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

type item int

func (item) Size() int { return 10 }

func TestFeedKeepsOrderAndReportsOverflow(t *testing.T) {
	feed := messages.NewFeed[item](30)
	must.OK(t, feed.Push(0))
	for i := range item(100) { // a reader that stays one behind
		must.OK(t, feed.Push(i+1))
		must.Equal(t, must.Get(feed.Next(t.Context())), i)
	}
	must.OK(t, errors.Join(feed.Push(101), feed.Push(102)))
	must.As[*messages.LimitError](t, feed.Push(103))
	feed.End(io.EOF)
	for i := range item(3) {
		must.Equal(t, must.Get(feed.Next(t.Context())), 100+i)
	}
	_, err := feed.Next(t.Context())
	must.As[*messages.LimitError](t, err)
}

func TestFeedWakesEveryReader(t *testing.T) {
	feed := messages.NewFeed[item](1 << 20)
	var sum atomic.Int64
	var readers sync.WaitGroup
	ctx := must.Context(t)
	for range 8 {
		readers.Go(func() {
			for n, err := feed.Next(ctx); err == nil; n, err = feed.Next(ctx) {
				sum.Add(int64(n))
			}
		})
	}
	for range 1000 {
		must.OK(t, feed.Push(1))
	}
	feed.End(io.EOF)
	readers.Wait()
	must.OK(t, context.Cause(ctx))
	must.Equal(t, sum.Load(), 1000)
}
