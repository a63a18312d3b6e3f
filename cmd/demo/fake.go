package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

// faulty is a fake runtime that ignores every request to shut down. Its first process,
// the one that creates the folder $MARKER, also refuses the handshake.
var faulty = harnesstest.Register("faulty", harnesstest.Runtime{
	Turn: func(t *harnesstest.Turn) {
		time.Sleep(300 * time.Millisecond)
		t.Say("A fake answer to: ", t.Prompt)
	},
	Intercept: func(method string, _ json.RawMessage) (any, error) {
		switch {
		case method == "initialize" && os.Mkdir(os.Getenv("MARKER"), 0o700) == nil:
			return nil, errors.New("not this time")
		case method == "shutdown":
			signal.Ignore(syscall.SIGTERM)
			return struct{}{}, nil
		}
		return nil, harnesstest.ErrServe
	},
	IgnoreEOF: true,
})

func fakeConfig() (cfg harness.Config, cleanUp func()) {
	const grace = 200 * time.Millisecond
	marker := filepath.Join(os.TempDir(), "troupe-demo-"+rand.Text())
	cfg = harness.Config{Launch: faulty.Launch("MARKER=" + marker), ShutdownTimeout: grace, EOFGrace: grace, TermGrace: grace}
	return cfg, func() { _ = os.Remove(marker) }
}
