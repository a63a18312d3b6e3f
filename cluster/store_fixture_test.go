package cluster_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// TestWriteStoreFixture records a store in every state that a conversation can be in. See testdata/cluster-store-v1/README.md.
func TestWriteStoreFixture(t *testing.T) {
	if *writeFixture == "" {
		t.Skip("runs only with -write-fixture")
	}
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{MaxPayload: 2048}).ClientURL())
	s := tc.store(tc.dial(tc.url))
	appendTo(t, s, "many entries", runtest.Numbered("entry", 20)...)
	appendTo(t, s, "deleted", "gone")
	must.OK(t, store.WithLock(t.Context(), s, "deleted", func(w store.Writer) error { return w.Delete(t.Context()) }))
	appendTo(t, s, "large entry", long(2500))
	appendTo(t, s, "never written")
	must.OK(t, lock(t, s, "holder killed").Append(t.Context(), entry("held")))

	must.OK(t, os.MkdirAll(*writeFixture, 0o755))
	writeStreams(t, must.Get(jetstream.New(tc.dial(tc.url))))
}

func TestStoreFixtureOpens(t *testing.T) {
	t.Parallel()
	r := restore(t, "../testdata/cluster-store-v1")
	s := r.store(r.dial(r.url))
	want := map[string]string{"many entries": strings.Join(runtest.Numbered("entry", 20), ""), "large entry": long(2500), "holder killed": "held"}
	var ids []string
	for info, err := range store.All(t.Context(), s) {
		must.OK(t, err)
		ids = append(ids, info.ID)
		must.True(t, info.Workspace == "/srv/app" && info.Updated.Equal(entry("").Time) && info.Bytes == int64(len(want[info.ID])), "%+v is as it was written", info)
		appendTo(t, s, info.ID, " and more")
		must.Equal(t, must.Get(readLog(t, s, info.ID)), want[info.ID]+" and more")
	}
	must.Equal(t, fmt.Sprintf("%q", ids), `["many entries" "large entry" "holder killed"]`)
	must.True(t, lock(t, s, "deleted").Info().Revision != "", "a deleted id has a Revision")
	must.Equal(t, lock(t, s, "never written").Info(), store.Info{ID: "never written"})
}
