package cluster_test

import (
	"encoding/json"
	"errors"
	"flag"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

var writeFixture = flag.String("write-fixture", "", "have TestWriteFixture or TestWriteStoreFixture write what a cluster stores to this new `folder`")

// A storedStream is one stream in a fixture's jetstream.json. A bucket is a stream too.
type storedStream struct {
	Config    jetstream.StreamConfig     `json:"config"`
	Consumers []jetstream.ConsumerConfig `json:"consumers,omitempty"`
	Messages  []storedMessage            `json:"messages"`
}

type storedMessage struct {
	Seq     uint64      `json:"seq,omitempty"`
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header,omitempty"`
	Data    string      `json:"data,omitempty"`
}

// TestWriteFixture records a cluster in every state that a session can be in. See testdata/cluster-v1/README.md.
func TestWriteFixture(t *testing.T) {
	if *writeFixture == "" {
		t.Skip("runs only with -write-fixture")
	}
	tc, logs := newTestCluster(t, longTimeouts), t.TempDir()
	first := tc.node(nodeSpec{Logs: logs})
	for _, id := range []string{"owner left", "moved", "no log"} {
		runtest.Answer(t, tc.Session(id), "first of "+id)
	}
	must.Is(t, runtest.Failure(t, tc.Session("never ran"), "unsent", harness.WithTokenBudget(1)), harness.ErrNotSent)
	must.OK(t, first.Shutdown(must.Context(t)))

	second := tc.spawnNode(nodeSpec{Logs: logs})
	runtest.Answer(t, tc.Session("moved"), "second of moved")
	runtest.Answer(t, tc.Session("owner killed"), "first of owner killed")
	must.OK(t, second.Kill())
	must.Get(second.Wait())

	js := must.Get(jetstream.New(tc.dial(tc.url)))
	queue := must.Get(js.Stream(t.Context(), "troupe_default_queue"))
	runtest.Begin(t.Context(), tc, "waiting")
	must.Eventually(t, func() bool { return must.Get(queue.Info(t.Context())).State.Msgs > 0 })

	must.OK(t, os.MkdirAll(filepath.Join(*writeFixture, "logs"), 0o755))
	for _, id := range []string{"owner left", "moved", "owner killed"} {
		must.OK(t, os.WriteFile(filepath.Join(*writeFixture, "logs", digest(id)), must.Get(os.ReadFile(filepath.Join(logs, digest(id)))), 0o644))
	}
	writeStreams(t, js)
}

func writeStreams(t *testing.T, js jetstream.JetStream) {
	t.Helper()
	var streams []storedStream
	for name := range js.StreamNames(t.Context()).Name() {
		streams = append(streams, dumpStream(t, must.Get(js.Stream(t.Context(), name))))
	}
	must.OK(t, os.WriteFile(filepath.Join(*writeFixture, "jetstream.json"), append(must.Get(json.MarshalIndent(streams, "", "  ")), '\n'), 0o644))
}

func dumpStream(t *testing.T, stream jetstream.Stream) storedStream {
	t.Helper()
	info := stream.CachedInfo()
	stored := storedStream{Config: info.Config}
	for consumer := range stream.ListConsumers(t.Context()).Info() {
		stored.Consumers = append(stored.Consumers, consumer.Config)
	}
	host := regexp.MustCompile(`"host":"[^"]*"`)
	for seq := max(1, info.State.FirstSeq); seq <= info.State.LastSeq; seq++ {
		msg, err := stream.GetMsg(t.Context(), seq)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			continue
		}
		must.OK(t, err)
		// Leave out the headers that the server adds to a read, and those that were conditions on the write.
		maps.DeleteFunc(msg.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
		stored.Messages = append(stored.Messages, storedMessage{seq, msg.Subject, msg.Header, host.ReplaceAllString(string(msg.Data), `"host":"example"`)})
	}
	return stored
}

// A restoredCluster is a NATS server that holds a fixture. No member has connected yet.
type restoredCluster struct {
	*testCluster
	js   jetstream.JetStream
	logs string // a copy of the fixture's session logs
}

func restore(t *testing.T, dir string) restoredCluster {
	t.Helper()
	tc := &testCluster{monitor: newMonitor(t), url: startServer(t, &server.Options{}).ClientURL()}
	r := restoredCluster{tc, must.Get(jetstream.New(tc.dial(tc.url))), t.TempDir()}
	if err := os.CopyFS(r.logs, os.DirFS(filepath.Join(dir, "logs"))); !errors.Is(err, fs.ErrNotExist) {
		must.OK(t, err)
	}
	var streams []storedStream
	must.OK(t, json.Unmarshal(must.Get(os.ReadFile(filepath.Join(dir, "jetstream.json"))), &streams))
	for _, stored := range streams {
		stream := must.Get(r.js.CreateStream(t.Context(), stored.Config))
		for _, consumer := range stored.Consumers {
			must.Get(stream.CreateConsumer(t.Context(), consumer))
		}
		for _, msg := range stored.Messages {
			publish := func() uint64 {
				return must.Get(r.js.PublishMsg(t.Context(), &nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: []byte(msg.Data)})).Sequence
			}
			for seq := publish(); seq < msg.Seq; seq = publish() { // leave the same gaps
				must.OK(t, stream.DeleteMsg(t.Context(), seq))
			}
		}
	}
	return r
}

func (r restoredCluster) stream(name string) jetstream.Stream {
	return must.Get(r.js.Stream(r.t.Context(), name))
}

// expireLeases empties the bucket of leases, as time would.
func (r restoredCluster) expireLeases() {
	must.OK(r.t, r.stream("KV_troupe_default_leases").Purge(r.t.Context()))
}
