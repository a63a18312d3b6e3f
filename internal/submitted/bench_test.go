package submitted_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

// BenchmarkLongConversation times Submit, and Wait for a run that has ended, in a state folder. Use -benchtime 20x.
func BenchmarkLongConversation(b *testing.B) {
	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) { call.Say(strings.Repeat("word ", 100)) })
	defer model.Close()
	agentFor := func(context.Context, harness.RunInfo) (harness.Agent, error) { return harness.Agent{}, nil }
	h := must.Get(harness.New(harness.Config{Launch: model.Launch(b.TempDir()), AgentFor: agentFor}))
	defer func() { must.OK(b, h.Close()) }()

	chat, turns := h.Session("chat"), 0
	takeTurn := func() (submit, wait time.Duration) {
		turns++
		start := time.Now()
		run := must.Get(chat.Submit(b.Context(), fmt.Sprint(turns), "And then?"))
		submit = time.Since(start)
		must.Get(run.Wait(b.Context()))
		start = time.Now()
		must.Get(run.Wait(b.Context()))
		return submit, time.Since(start)
	}
	for _, turn := range []int{200, 2000} {
		b.Run(fmt.Sprint("turn=", turn), func(b *testing.B) {
			for turns < turn {
				takeTurn()
			}
			var submits, waits time.Duration
			for b.Loop() {
				submit, wait := takeTurn()
				submits, waits = submits+submit, waits+wait
			}
			b.ReportMetric(submits.Seconds()*1000/float64(b.N), "submit-ms")
			b.ReportMetric(waits.Seconds()*1000/float64(b.N), "wait-ms")
		})
	}
}
