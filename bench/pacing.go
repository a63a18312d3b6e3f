//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/model/limiter/limitertest"
	"github.com/troupe/troupe/internal/must"
)

const pacedJobs, pacedParallel = 1000, 64

// pacing runs a batch on the bundled runtime, with default settings, against each kind of limit.
// The limits are low enough that the provider, and not the CPU, sets the speed.
func pacing() {
	const call, window, outage = 500 * time.Millisecond, 5 * time.Second, time.Minute
	for _, c := range []struct {
		name     string
		provider limitertest.Provider
		call     time.Duration
		rate     float64 // the calls a second that it allows
		outage   time.Duration
	}{
		{"10 calls at once", limitertest.AtOnce(10, limitertest.TooMany), call, 20, 0},
		{"100 calls in each 5 s, with Retry-After", limitertest.Windows(100, window, 0, true), call, 20, 0},
		{"100 calls in each 5 s, with no header", limitertest.Windows(100, window, 0, false), call, 20, 0},
		{"20 calls a second from a bucket of 20, with no header", limitertest.Bucket(20, 20), call, 20, 0},
		{"503 for 60 s", limitertest.Outage(10*time.Second, outage), 2 * time.Second, pacedParallel / 2, outage},
	} {
		m := &limitedModel{provider: c.provider, call: c.call}
		failed := m.runBatch()
		elapsed := m.ended.Sub(m.began).Seconds()
		fmt.Printf("%s: %d jobs failed; %.1f%% of %d requests refused; %.1f s, which is %.0f%% of the throughput allowed\n",
			c.name, failed, 100*float64(m.refused)/float64(m.requests), m.requests, elapsed, 100*(pacedJobs/c.rate+c.outage.Seconds())/elapsed)
	}
}

// A limitedModel repeats the prompt, if its provider accepts the call.
type limitedModel struct {
	provider limitertest.Provider
	call     time.Duration // until the 200, which comes with the reply

	mu                         sync.Mutex
	began, ended               time.Time // the first request and the last reply
	serving, requests, refused int
}

// runBatch returns how many jobs failed or got a wrong answer.
func (m *limitedModel) runBatch() (failed int) {
	withModel(m.serve, false, func(modelURL, home, workspace string) {
		h := must.Get(harness.New(harness.Config{Launch: bundledLaunch(modelURL, home), Workspace: workspace}))
		defer func() { must.Get(0, h.Close()) }()
		var prompts []string
		for i := range pacedJobs {
			prompts = append(prompts, strconv.Itoa(i))
		}
		failed = pacedJobs
		for o := range h.FanOut(context.Background(), slices.Values(prompts), harness.WithParallel(pacedParallel)) {
			if o.Err == nil && o.Result.FinalResponse == strconv.Itoa(o.Index) {
				failed--
			}
		}
	})
	return failed
}

func (m *limitedModel) serve(call *harnesstest.ModelCall) {
	if refusal := m.arrive(); refusal.Status != 0 {
		if refusal.RetryAfter > 0 {
			call.ResponseWriter().Header().Set("Retry-After", fmt.Sprint(refusal.RetryAfter.Seconds()))
		}
		call.Fail(refusal.Status, "try again later")
		return
	}
	time.Sleep(m.call)
	m.leave()
	call.Say(call.Prompt())
}

func (m *limitedModel) arrive() limitertest.Refusal {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.requests++; m.requests == 1 {
		m.began = time.Now()
	}
	refusal := m.provider(time.Since(m.began), m.serving)
	if refusal.Status != 0 {
		m.refused++
	} else {
		m.serving++
	}
	return refusal
}

func (m *limitedModel) leave() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.serving--
	m.ended = time.Now()
}
