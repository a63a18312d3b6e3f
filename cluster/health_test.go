package cluster

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestTrialsComeAfterAGrowingDelay(t *testing.T) {
	var h health
	var run messages.CallRequest
	start := time.Now()
	now := start
	for _, seconds := range []time.Duration{2, 4, 8, 16, 32, 60, 60} {
		h.report(run, harness.ErrAuth, now, now.Add(time.Millisecond))
		h.end("trial")
		// Runs that began before the fault was known change nothing.
		h.report(run, harness.ErrAuth, start, now.Add(time.Second))
		h.report(run, nil, start, now.Add(time.Second))

		now = now.Add(seconds * time.Second)
		must.True(t, !h.takesWork(now), "the node waits for %d s", seconds)
		now = now.Add(time.Millisecond)
		must.True(t, h.takesWork(now), "a trial is due after %d s", seconds)
		h.begin("trial")
		must.True(t, !h.takesWork(now), "there is one trial at a time")
	}
	h.report(run, harness.ErrRateLimited, now, now)
	h.end("trial")
	must.True(t, h.problem() != "" && h.takesWork(now), "a trial that shows nothing is repeated")
	h.report(run, nil, now, now)
	must.Equal(t, h, health{changed: now})
}

func TestFaults(t *testing.T) {
	for err, isFault := range map[error]bool{
		harness.ErrAuth:      true,
		harness.ErrNoBalance: true,
		messages.StoreError(fmt.Errorf("write: %w", syscall.ENOSPC)): true,
		messages.StoreError(syscall.EDQUOT):                          true,
		messages.StoreError(ErrUnavailable):                          false,
		&harness.TurnError{Message: syscall.ENOSPC.Error()}:          false,
		&harness.TurnError{Code: messages.CodeTransport}:             true,
		&harness.TurnError{Code: messages.CodeTimeout}:               true,
		&harness.TurnError{Code: messages.CodeInvalidRequest}:        false,
		harness.ErrContextOverflow:                                   false,
	} {
		must.True(t, (faultOf(messages.CallRequest{}, err) != "") == isFault, "whether %q is the node's fault is %v", err, isFault)
	}
	must.True(t, !isFull(t.TempDir()) && !isFull("no such folder"), "neither folder is known to be full")
}

func TestRunsWithTheirOwnKey(t *testing.T) {
	ownKey := messages.CallRequest{Prompt: messages.Prompt{Agent: &messages.Agent{Endpoint: messages.Endpoint{APIKey: "tenant"}}}}
	now := time.Now()
	var h health
	h.report(ownKey, messages.StoreError(syscall.ENOSPC), now, now)
	must.True(t, h.problem() != "", "a full store is the node's fault")
	h.report(ownKey, nil, now, now)
	must.Equal(t, h.problem(), "")

	h.report(messages.CallRequest{}, harness.ErrAuth, now, now)
	h.report(ownKey, nil, now, now)
	must.True(t, h.problem() != "", "they say nothing about the node's key")
}
