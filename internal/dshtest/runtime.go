package dshtest

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
)

// enable is the variable that turns the real-runtime tests on. With it set, none is skipped.
const enable = "TROUPE_REAL"

const howToEnable = "with Node 22.19 or newer on PATH, run: npm ci --ignore-scripts --prefix harness/bundled/runtime && " + enable + "=1 go test ./..."

var skipped struct {
	sync.Mutex
	names []string
}

// Start skips t unless the real-runtime tests are on, and returns a Model that lasts as long as t.
func Start(t testing.TB) *Model {
	t.Helper()
	if os.Getenv(enable) == "" {
		skipped.Lock()
		defer skipped.Unlock()
		skipped.names = append(skipped.names, t.Name())
		t.Skip("needs the real runtime: " + howToEnable)
	}
	m := NewModel()
	t.Cleanup(m.Close)
	return m
}

// ReportSkips names the tests that Start skipped. Call it at the end of TestMain.
func ReportSkips() {
	skipped.Lock()
	defer skipped.Unlock()
	if len(skipped.names) == 0 {
		return
	}
	out := os.Stderr
	// "go test ./..." hides the output of packages that pass, so go to the terminal if there is one.
	if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer func() { _ = tty.Close() }()
		out = tty
	}
	_, _ = fmt.Fprintf(out, "skipped real-runtime tests: %v\n  %s\n", skipped.names, howToEnable)
}

// Dir returns the checkout's runtime folder, where npm installs the stock runtime.
func Dir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "harness", "bundled", "runtime")
}

// Stock returns the launch of the pinned stock runtime, which calls m and keeps its state under home.
func (m *Model) Stock(home string) harness.Launch { return Stock(m.URL, home) }

// Stock is [Model.Stock] for any model.
func Stock(modelURL, home string) harness.Launch {
	return harness.Launch{
		Command: "node",
		Args:    []string{filepath.Join(Dir(), "node_modules", ".bin", "dsh-jsonrpc-agent")},
		AddEnv: []string{
			"DEEPSEEK_BASE_URL=" + modelURL, "DEEPSEEK_API_KEY=test",
			"DSH_HOME=" + home, "DSH_SESSION_ROOT=" + filepath.Join(home, "sessions"),
			"DSH_CORDIS_CONFIG=" + filepath.Join(Dir(), "stock.yml"),
		},
	}
}
