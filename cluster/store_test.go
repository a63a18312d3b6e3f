package cluster_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/storetest"
)

const storeStream = "troupe_default_store"

// A faultyStore is a Store with the faults that storetest can use.
type faultyStore struct {
	*cluster.Store
	proxy   *proxy
	loseAck func()
}

func (s faultyStore) Pause() func()      { return cluster.Silence(s.Store) }
func (s faultyStore) Disconnect() func() { s.proxy.cut(); return s.proxy.restore }
func (s faultyStore) LoseAck()           { s.loseAck() }

// startServers starts n NATS servers that sync every write.
func startServers(t testing.TB, n int) (urls []string) {
	if n == 1 {
		return []string{startServer(t, &server.Options{SyncAlways: true}).ClientURL()}
	}
	_, urls = spawnServers(t, n)
	return urls
}

// Not parallel: it would starve the tests that have short timeouts.
func TestStoreConformance(t *testing.T) {
	for _, servers := range []int{1, 3} {
		t.Run(fmt.Sprint("servers=", servers), func(t *testing.T) {
			urls := startServers(t, servers)
			storetest.Run(t, func(t *testing.T) func() store.Store {
				cfg, opened := cluster.Config{Name: rand.Text()}, 0
				return func() store.Store {
					opened++
					tc := &testCluster{monitor: &monitor{t: t}, url: urls[opened%servers]}
					proxy := tc.proxy()
					s := must.Get(cluster.OpenStore(must.Context(t), tc.dial(proxy.url), cfg))
					t.Cleanup(func() { must.OK(t, s.Close()) })
					return faultyStore{s, proxy, cluster.AckLoser(s)}
				}
			})
		})
	}
}

func BenchmarkStore(b *testing.B) {
	for _, servers := range []int{1, 3} {
		b.Run(fmt.Sprint("servers=", servers), func(b *testing.B) {
			storetest.Benchmark(b, func(b *testing.B) store.Store {
				tc := newTestClusterAt(b, cluster.Config{}, strings.Join(startServers(b, servers), ","))
				return tc.store(tc.dial(tc.url))
			})
		})
	}
}

func entry(data string) store.Entry {
	return store.Entry{Data: []byte(data), Time: time.UnixMilli(1_800_000_000_000), Workspace: "/srv/app"}
}

func lock(t testing.TB, s store.Store, id string) store.Writer {
	t.Helper()
	w, err := s.Lock(must.Context(t), id)
	must.OK(t, err)
	return w
}

func appendTo(t testing.TB, s store.Store, id string, entries ...string) {
	t.Helper()
	w := lock(t, s, id)
	for _, data := range entries {
		must.OK(t, w.Append(must.Context(t), entry(data)))
	}
	must.OK(t, w.Unlock(must.Context(t)))
}

func readLog(t testing.TB, s store.Store, id string) (string, error) {
	log, err := s.Read(must.Context(t), id)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(log)
	return string(data), errors.Join(err, log.Close())
}

// untilAvailable calls f again while the cluster is unavailable.
func untilAvailable(t testing.TB, f func() error) (err error) {
	t.Helper()
	must.Eventually(t, func() bool { err = f(); return !errors.Is(err, cluster.ErrUnavailable) })
	return err
}

func TestStoreWithASmallPayloadLimit(t *testing.T) {
	t.Parallel()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	s := tc.store(tc.dial(tc.url))
	appendTo(t, s, "chat", "first", long(300_000), long(2048), "last")
	must.Equal(t, must.Get(readLog(t, s, "chat")), "first"+long(300_000)+long(2048)+"last")
}

// The older messages would be missed if they were read.
func TestReadFromReadsOnlyTheLastParts(t *testing.T) {
	t.Parallel()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{}).ClientURL())
	s := tc.store(tc.dial(tc.url))
	appendTo(t, s, "chat", slices.Repeat([]string{"old"}, 100)...)
	appendTo(t, s, "chat", "new", "er")
	stream := must.Get(must.Get(jetstream.New(tc.dial(tc.url))).Stream(must.Context(t), storeStream))
	must.OK(t, stream.Purge(must.Context(t), jetstream.WithPurgeKeep(25)))

	rest := must.Get(store.ReadFrom(must.Context(t), s, "chat", int64(100*len("old")+1)))
	must.Equal(t, string(must.Get(io.ReadAll(rest))), "ewer")
	must.OK(t, rest.Close())
	_, err := readLog(t, s, "chat")
	must.Is(t, err, store.ErrDamaged)
}

func TestUnfinishedEntryIsNeverRead(t *testing.T) {
	t.Parallel()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	s, watching := tc.store(tc.dial(tc.url)), tc.dial(tc.url)
	w := lock(t, s, "chat")
	must.OK(t, w.Append(t.Context(), entry("one")))
	parts := must.Get(watching.SubscribeSync("troupe.default.log.*"))
	must.OK(t, parts.AutoUnsubscribe(3))
	must.OK(t, watching.Flush())

	ctx, cancel := context.WithCancel(t.Context())
	appended := make(chan error)
	go func() { appended <- w.Append(ctx, entry(long(30<<20))) }()
	for range 3 {
		must.Get(parts.NextMsgWithContext(must.Context(t)))
	}
	cancel()
	must.Is(t, must.Receive(t, appended), context.Canceled)
	must.OK(t, w.Unlock(t.Context()))
	appendTo(t, s, "chat", "two")
	must.Equal(t, must.Get(readLog(t, s, "chat")), "onetwo")
}

func TestLocksOutlastTheLeadersDeath(t *testing.T) {
	t.Parallel()
	servers, urls := spawnServers(t, 3)
	tc := newTestClusterAt(t, longTimeouts, strings.Join(urls, ","))
	holder, other := tc.store(tc.dial(tc.url)), tc.store(tc.dial(tc.url))
	for _, id := range runtest.Numbered("idle", 40) {
		appendTo(t, holder, id, "one")
	}
	w := lock(t, holder, "chat")
	must.OK(t, w.Append(t.Context(), entry("one")))
	waited := make(chan store.Info)
	go func() {
		var next store.Writer
		for next == nil && t.Context().Err() == nil {
			next, _ = other.Lock(t.Context(), "chat")
		}
		waited <- next.Info()
	}()

	info := must.Get(must.Get(jetstream.New(tc.dial(tc.url))).Stream(must.Context(t), storeStream)).CachedInfo()
	must.Equal(t, info.Config.Replicas, 3)
	must.OK(t, servers[info.Cluster.Leader[1]-'0'].Kill())
	must.OK(t, untilAvailable(t, func() error { return w.Append(t.Context(), entry("two")) }))
	must.OK(t, w.Unlock(t.Context()))
	must.Equal(t, must.Receive(t, waited).Bytes, 6)
	for range 3 { // a listing's consumer may be given to the dead server
		var page []store.Info
		must.OK(t, untilAvailable(t, func() (err error) { page, _, err = other.List(t.Context(), "", 100); return err }))
		must.Equal(t, len(page), 41)
	}
}

func TestStoreOutlastsARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := startServer(t, &server.Options{StoreDir: dir})
	tc := newTestClusterAt(t, longTimeouts, first.ClientURL())
	s := tc.store(tc.dial(tc.url))
	w := lock(t, s, "chat")
	must.OK(t, w.Append(t.Context(), entry("one")))
	restartServer(t, first, dir)
	must.OK(t, untilAvailable(t, func() error { return w.Append(t.Context(), entry("two")) }))
	must.Equal(t, must.Get(readLog(t, s, "chat")), "onetwo")
}

func TestStoreSetsUpAnEmptiedServer(t *testing.T) {
	t.Parallel()
	first := startServer(t, &server.Options{})
	tc := newTestClusterAt(t, longTimeouts, first.ClientURL())
	s, other := tc.store(tc.dial(tc.url)), tc.store(tc.dial(tc.url))
	old := lock(t, s, "chat")
	must.OK(t, old.Append(t.Context(), entry("old")))
	restartServer(t, first, "")

	must.Is(t, untilAvailable(t, func() error { _, err := readLog(t, other, "chat"); return err }), store.ErrNotFound)
	// The same writes again, so that only the stream's first sequence tells the two apart.
	w := lock(t, other, "chat")
	must.Equal(t, w.Info().Revision, "")
	must.OK(t, w.Append(t.Context(), entry("new")))
	must.Is(t, untilAvailable(t, func() error { return old.Append(t.Context(), entry("late")) }), store.ErrLockLost)
	must.Equal(t, must.Get(readLog(t, s, "chat")), "new")
}

func TestDamagedLogs(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	s, js := tc.store(tc.dial(tc.url)), must.Get(jetstream.New(tc.dial(tc.url)))
	stream := must.Get(js.Stream(t.Context(), storeStream))
	appendTo(t, s, "a", "one", "two")
	must.OK(t, stream.DeleteMsg(t.Context(), must.Get(stream.Info(t.Context())).State.LastSeq-1))
	appendTo(t, s, "b", "one")
	must.Get(js.Publish(t.Context(), "troupe.default.log.Yg", []byte("not JSON")))

	page, _, err := s.List(t.Context(), "", 10)
	must.OK(t, err)
	must.True(t, len(page) == 2 && page[1].Damaged, "both are listed: %v", page)
	for _, id := range []string{"a", "b"} {
		_, err := readLog(t, s, id)
		must.Is(t, err, store.ErrDamaged)
		must.OK(t, store.WithLock(t.Context(), s, id, func(w store.Writer) error { return w.Delete(t.Context()) }))
		appendTo(t, s, id, "anew")
		must.Equal(t, must.Get(readLog(t, s, id)), "anew")
	}
}

func TestListingNeedsNoConsumerAndLeavesNone(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	s, js := tc.store(tc.dial(tc.url)), must.Get(jetstream.New(tc.dial(tc.url)))
	for _, id := range append(runtest.Numbered("other", 100), "mine/1", "other", "mine/2") {
		appendTo(t, s, id, "one")
	}
	expectBoth := func() {
		page, next, err := s.ListPrefix(must.Context(t), "mine/", "", 2)
		must.OK(t, err)
		must.True(t, len(page) == 2 && page[0].ID == "mine/1" && page[1].ID == "mine/2" && next == "", "the only page has both: %v, %q", page, next)
	}
	expectBoth()
	stream := must.Get(js.Stream(t.Context(), storeStream))
	must.Eventually(t, func() bool { return must.Get(stream.Info(t.Context())).State.Consumers == 0 })

	config := stream.CachedInfo().Config
	config.MaxConsumers = 1
	must.Get(must.Get(js.UpdateStream(t.Context(), config)).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "only"}))
	expectBoth()
}

func TestListingRepeatsNothingIfAReplicaLags(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	s, want := tc.store(tc.dial(tc.url)), runtest.Numbered("chat", 50)
	for _, id := range want {
		appendTo(t, s, id, "one")
	}
	cluster.StartConsumersEarly(s)
	var listed []string
	for info, err := range store.All(must.Context(t), s) {
		must.OK(t, err)
		listed = append(listed, info.ID)
	}
	must.Equal(t, fmt.Sprint(listed), fmt.Sprint(want))
}

func TestDeleteRemovesTheMessages(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	s := tc.store(tc.dial(tc.url))
	appendTo(t, s, "chat", "one", long(2<<20))
	must.OK(t, store.WithLock(t.Context(), s, "chat", func(w store.Writer) error { return w.Delete(t.Context()) }))
	state := must.Get(must.Get(jetstream.New(tc.dial(tc.url))).Stream(t.Context(), storeStream)).CachedInfo().State
	must.True(t, state.Msgs == 1 && state.Bytes < 300, "one small message is left: %+v", state)
}

func TestStoreRefusesALaterFormat(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	conn := tc.dial(tc.url)
	must.Get(must.Get(jetstream.New(conn)).CreateStream(t.Context(), jetstream.StreamConfig{Name: storeStream, Metadata: map[string]string{"format": "2"}}))
	_, err := cluster.OpenStore(must.Context(t), conn, cluster.Config{})
	must.Is(t, err, errors.ErrUnsupported)
}
