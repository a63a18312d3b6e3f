package isolate

import (
	"io"
	"os"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// BenchmarkJob copies this repository, changes a file, writes the patch and removes the copy.
func BenchmarkJob(b *testing.B) {
	h := must.Get(harness.New(harness.Config{Launch: harness.Launch{Command: "unused"}}))
	defer func() { must.OK(b, h.Close()) }()
	ws := must.Get(New(Config{Isolate: true, Harness: h}))
	defer ws.Close()
	for b.Loop() {
		w := ws.Open("../../../..")
		must.Get(w.Prepare(b.Context(), Job{}))
		must.OK(b, os.WriteFile(w.Dir()+"/README.md", []byte("changed"), 0o600))
		must.True(b, must.Get(w.Collect(b.Context())), "there is a patch")
		must.OK(b, w.WritePatch(b.Context(), io.Discard))
		w.Close()
	}
}
