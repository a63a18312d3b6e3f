package dshtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/userdir"
)

// enable is the variable that turns on the tests of the official runtimes. With it set, none is skipped.
const enable = "TROUPE_REAL"

const howToEnable = "with Node 22.19 or newer, pip and bubblewrap on PATH, run: npm ci --ignore-scripts --prefix testdata/stock && " + enable + "=1 go test ./..."

var skipped struct {
	sync.Mutex
	names []string
}

// Require skips t unless the official runtimes are enabled.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv(enable) == "" {
		skipped.Lock()
		defer skipped.Unlock()
		skipped.names = append(skipped.names, t.Name())
		t.Skip("needs an official runtime: " + howToEnable)
	}
}

// Start returns a Model that lasts as long as t.
func Start(t testing.TB) *Model {
	m := NewModel()
	t.Cleanup(m.Close)
	return m
}

// ReportSkips names the tests that Require skipped. Call it at the end of TestMain.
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
	_, _ = fmt.Fprintf(out, "skipped the tests of the official runtimes: %v\n  %s\n", skipped.names, howToEnable)
}

// nowhere is a URL on loopback at which nothing listens.
const nowhere = "http://127.0.0.1:1"

// cache is found at the start, since a test may change the variables that name it.
var cache, _ = userdir.Cache("")

// Launch returns the launch of the official dsh with Troupe's plugin, and skips t unless the official runtimes are enabled.
// dsh is installed once, in the user's cache. An empty opts.Home means a fresh one.
// Give the model in Config.Endpoint: without it, calls go to a closed port on loopback.
func Launch(t testing.TB, opts dsh.Options) harness.Launch {
	t.Helper()
	Require(t)
	if opts.Home == "" {
		opts.Home = t.TempDir()
	}
	opts.CacheDir = cmp.Or(opts.CacheDir, cache)
	launch, err := dsh.Launch(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	launch.Env = append(os.Environ(), "DEEPSEEK_BASE_URL="+nowhere, "DEEPSEEK_SEARCH_BASE_URL="+nowhere, "DSH_TELEMETRY_OTLP_URL="+nowhere)
	return launch
}

// Plain is [Launch] without Troupe's plugin: the same executable as a stock runtime, which itself calls the Messages API at modelURL.
func Plain(t testing.TB, modelURL string, opts dsh.Options) harness.Launch {
	t.Helper()
	if opts.Home == "" {
		opts.Home = t.TempDir()
	}
	full := Launch(t, opts)
	return harness.Launch{
		Command: full.Command,
		Args:    full.Args,
		Env:     full.Env,
		AddEnv: append(full.AddEnv,
			"DSH_HOME="+opts.Home, "TMPDIR="+t.TempDir(),
			"DEEPSEEK_BASE_URL="+modelURL, "DEEPSEEK_SEARCH_BASE_URL="+modelURL, "DEEPSEEK_API_KEY=test"),
	}
}

// Dir returns the folder in which npm installs the stock runtime.
func Dir() string { return filepath.Join(Checkout(), "testdata", "stock") }

// Stock returns the launch of the pinned stock runtime, which calls m. It skips t unless the official runtimes are enabled.
func (m *Model) Stock(t testing.TB) harness.Launch {
	t.Helper()
	Require(t)
	return Stock(m.URL, t.TempDir())
}

// Stock is [Model.Stock] for any model, with its state under home.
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
