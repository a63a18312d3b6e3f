package harness_test

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

const burstSize = 1000

// burst writes its deltas in one write, so that the benchmark measures the client and not the fake.
var _ = verb("burst", func(t *harnesstest.Turn, _ string) {
	writeStdout(strings.Repeat(`{"jsonrpc":"2.0","method":"session.event","params":{"sessionId":"`+t.SessionID+`","event":{"type":"assistant/chunk",`+
		`"seq":19,"time":1798749206539,"data":{"turn":1,"step":1,"chunk":{"type":"text-delta","index":0,"text":"a few words "}}}}}`+"\n", burstSize))
})

// BenchmarkNotification covers the path from the pipe to the caller.
func BenchmarkNotification(b *testing.B) {
	for name, opts := range map[string][]harness.RunOption{
		"history":    nil,
		"no history": {harness.WithoutHistory()},
		"observed":   {harness.WithoutHistory(), harness.WithObserver(func(harness.Update) {})},
	} {
		b.Run(name, func(b *testing.B) {
			h := must.Get(harness.New(harness.Config{Launch: stock.Launch(), RecycleAfter: -1}))
			defer func() { must.OK(b, h.Close()) }()
			must.OK(b, h.Start(b.Context()))
			b.ReportAllocs()
			for b.Loop() {
				must.Get(h.Run(b.Context(), "burst", opts...))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*burstSize), "ns/notification")
		})
	}
}
