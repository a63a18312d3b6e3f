package cluster_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

const benchCapacity = 32

var slow = harnesstest.Register("slow", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	time.Sleep(200 * time.Millisecond)
	t.Say(t.Prompt)
}})

// slowCluster has the default settings, and a process for each node.
func slowCluster(b *testing.B, nodes int) *testCluster {
	tc := newTestCluster(b, cluster.Config{})
	for range nodes {
		tc.spawnNode(nodeSpec{Capacity: benchCapacity, Launch: new(slow.Launch())})
	}
	return tc
}

// BenchmarkThroughput times batches of 1,280 runs of 200 ms.
func BenchmarkThroughput(b *testing.B) {
	for _, nodes := range []int{1, 4} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			tc, prompts := slowCluster(b, nodes), runtest.Numbered("prompt", 40*benchCapacity)
			for b.Loop() {
				for _, outcome := range tc.RunAll(b.Context(), prompts) {
					must.OK(b, outcome.Err)
				}
			}
			b.ReportMetric(float64(b.N*len(prompts))/b.Elapsed().Seconds(), "runs/s")
		})
	}
}

// BenchmarkLatency does each run on a local harness and then on four nodes, and compares the medians.
func BenchmarkLatency(b *testing.B) {
	tc, local := slowCluster(b, 4), must.Get(harness.New(harness.Config{Launch: slow.Launch()}))
	defer func() { must.OK(b, local.Close()) }()
	must.OK(b, local.Start(b.Context()))
	for _, pair := range []struct {
		name string
		on   [2]runtest.Runner
	}{{"one-shot", [2]runtest.Runner{local, tc}}, {"session", [2]runtest.Runner{local.Session(""), tc.Session("")}}} {
		b.Run(pair.name, func(b *testing.B) {
			var took [2][]time.Duration
			for b.Loop() {
				for i, on := range pair.on {
					began := time.Now()
					must.Get(on.Run(b.Context(), "hi"))
					took[i] = append(took[i], time.Since(began))
				}
			}
			b.ReportMetric((median(took[1])-median(took[0])).Seconds()*1000, "added-ms")
		})
	}
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// BenchmarkNodeLoss times a run's failure from the moment that its node is killed.
func BenchmarkNodeLoss(b *testing.B) {
	tc := newTestCluster(b, cluster.Config{})
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		node := tc.spawnNode(nodeSpec{})
		running := tc.hold(tc, fmt.Sprint(i))
		must.OK(b, node.Kill())
		b.StartTimer()
		expectNodeLost(b, must.Receive(b, running).Err)
	}
}

// BenchmarkQueue finds how many tickets the queue can hand out. It does to the
// queue what 1,000 nodes and a few clients would, and runs nothing.
func BenchmarkQueue(b *testing.B) {
	for _, servers := range []int{1, 3} {
		b.Run(fmt.Sprint("servers=", servers), func(b *testing.B) {
			tc := newTestClusterAt(b, cluster.Config{}, strings.Join(startServers(b, servers), ","))
			conn := tc.dial(tc.url)
			tickets := must.Get(must.Get(jetstream.New(conn)).Consumer(b.Context(), "troupe_default_queue", "nodes-v2"))
			outstanding := make(chan struct{}, 256)

			var nodes sync.WaitGroup
			defer nodes.Wait()
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			for range 1000 {
				nodes.Go(func() {
					for ctx.Err() == nil {
						attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
						if ticket, err := tickets.Next(jetstream.FetchContext(attempt)); err == nil && ticket.Ack() == nil {
							select {
							case <-outstanding:
							default: // it came twice
							}
						}
						cancel()
					}
				})
			}
			for b.Loop() {
				outstanding <- struct{}{}
				must.OK(b, conn.Publish("troupe.default.queue", nil))
			}
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "tickets/s")
		})
	}
}
