package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestDeleteMakesRoomInAFullStore(t *testing.T) {
	const room = 256 << 10
	for _, limited := range []string{"server", "account", "stream"} {
		t.Run(limited, func(t *testing.T) {
			ctx, opts := must.Context(t), &server.Options{}
			if limited == "server" {
				opts.JetStreamMaxStore, opts.JetStreamMaxMemory = room, room
			}
			nats := startServer(t, opts)
			tc := &testCluster{monitor: &monitor{t: t}, url: nats.ClientURL()}
			s := tc.store(tc.dial(tc.url))
			switch js := must.Get(jetstream.New(tc.dial(tc.url))); limited {
			case "account":
				must.OK(t, nats.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{
					"": {MaxStore: room, MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1},
				}))
			case "stream":
				config := must.Get(js.Stream(ctx, storeStream)).CachedInfo().Config
				config.MaxBytes = room
				must.Get(js.UpdateStream(ctx, config))
			}
			appendTo(t, s, "large", strings.Repeat("x", room/2))
			appendTo(t, s, "kept", "one")
			held := lock(t, s, "held")
			must.OK(t, held.Append(ctx, entry("one")))
			filler := lock(t, s, "filler")
			for size := room / 4; size > 0; {
				if err := filler.Append(ctx, entry(strings.Repeat("x", size))); err != nil {
					must.Is(t, err, cluster.ErrUnavailable)
					size /= 4
				}
			}
			// A lock is the smallest write, and must find no room either.
			for i := range 5 {
				lock(t, s, fmt.Sprint(i))
			}

			other := tc.store(tc.dial(tc.url))
			overtaken := lock(t, s, "kept")
			must.Is(t, overtaken.Append(ctx, entry("no room")), cluster.ErrUnavailable)
			must.OK(t, store.WithLock(ctx, other, "large", func(w store.Writer) error { return w.Delete(ctx) }))
			_, err := readLog(t, s, "large")
			must.Is(t, err, store.ErrNotFound)

			must.OK(t, held.Append(ctx, entry("two")))
			appendTo(t, other, "kept", "two")
			must.Is(t, overtaken.Append(ctx, entry("late")), store.ErrLockLost)
			must.Equal(t, must.Get(readLog(t, s, "kept")), "onetwo")
			must.True(t, lock(t, s, "large").Info().Revision != "", "the id keeps a revision")
		})
	}
}
