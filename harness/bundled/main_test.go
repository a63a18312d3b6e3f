package bundled_test

import (
	"context"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestMain(m *testing.M) {
	if os.Getenv("TEST_HOST_STATE") != "" {
		host()
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}

// host runs as a second program. It prints the kind of error that a turn of the session "shared" ends with.
func host() {
	ctx := context.Background()
	h := must.Get(harness.New(harness.Config{Launch: must.Get(bundled.Launch(ctx, bundled.Options{StateDir: os.Getenv("TEST_HOST_STATE")}))}))
	_, err := h.Session("shared").Run(ctx, "!hold g")
	fmt.Println(harness.ErrorKind(err))
	os.Exit(0)
}

// A testEnv is a model, a state folder and a workspace that several harnesses can share.
type testEnv struct {
	*dshtest.Model
	t         *testing.T
	opts      bundled.Options
	workspace string
}

func newSite(t *testing.T) *testEnv {
	t.Helper()
	model := dshtest.NewModel()
	t.Cleanup(model.Close)
	return &testEnv{model, t, bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL}, t.TempDir()}
}

func (s *testEnv) harness(cfg harness.Config) *harness.Harness {
	s.t.Helper()
	launch, err := bundled.Launch(must.Context(s.t), s.opts)
	must.OK(s.t, err)
	launch.Dir = s.workspace
	cfg.Launch = launch
	h := must.Get(harness.New(cfg))
	s.t.Cleanup(func() { must.OK(s.t, h.Close()) })
	return h
}

// kill ends the harness's runtime with SIGKILL, and waits until the harness has noticed.
func kill(t *testing.T, h *harness.Harness) {
	t.Helper()
	events := h.Lifecycle()
	defer events.Close()
	must.OK(t, must.Get(os.FindProcess(h.Stats().Runtimes[0].PID)).Kill())
	for must.Get(events.Next(must.Context(t))).Kind != messages.LifecycleFailure {
		continue
	}
}
