package model

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestAQueueThatMovesIsNoFailure(t *testing.T) {
	slow := func(r *http.Request) (*http.Response, error) {
		time.Sleep(20 * time.Second)
		return hello(r)
	}
	crowd := func(f *fixture) {
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { f.succeeds() })
		}
		calls.Wait()
	}
	scripted(t, "fixed limits", func(f *fixture) {
		f.endpoint.MaxCalls, f.endpoint.MaxWait = 1, time.Second
		began := time.Now()
		crowd(f)
		must.True(f, time.Since(began) >= 400*time.Second, "it took %v", time.Since(began))
		must.True(f, len(f.waits) == 19 && f.waits[0].Failure == nil, "waits: %+v", f.waits)
	}, slow)

	var busy chan struct{}
	scripted(t, "the server's limit", func(f *fixture) {
		f.endpoint.MaxWait, busy = 2*time.Minute, make(chan struct{}, 1)
		crowd(f)
		must.True(f, f.client.Stats().Refused > 0, "stats: %+v", f.client.Stats())
	}, func(r *http.Request) (*http.Response, error) {
		select {
		case busy <- struct{}{}:
			defer func() { <-busy }()
			return slow(r)
		default:
			return status(429, "")(r)
		}
	})
}

func TestACallThatAloneIsRefusedEnds(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		ctx, cancel := context.WithCancel(f.Context())
		var others sync.WaitGroup
		others.Go(func() {
			for ctx.Err() == nil {
				_, _ = f.client.Call(ctx, f.endpoint, ask("small"), Hooks{})
				time.Sleep(time.Second)
			}
		})
		began := time.Now()
		_ = f.fails(messages.CodeRateLimit)
		must.True(f, defaultMaxWait <= time.Since(began) && time.Since(began) < 2*defaultMaxWait, "it waited for %v", time.Since(began))
		cancel()
		others.Wait()
	}, func(r *http.Request) (*http.Response, error) {
		if bytes.Contains(must.Get(io.ReadAll(r.Body)), []byte("small")) {
			return hello(r)
		}
		return status(429, "")(r)
	})
}
