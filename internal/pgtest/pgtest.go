// Package pgtest runs private Postgres servers for tests.
//
// Without Postgres it skips them, unless TROUPE_REAL is set. A package that uses it has:
//
//	func TestMain(m *testing.M) { goleak.VerifyTestMain(pgtest.Main(m)) }
package pgtest

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// require is the variable with which no test is skipped.
const require = "TROUPE_REAL"

const howToInstall = "put initdb and postgres on PATH, or install Debian's package postgresql"

var (
	mu      sync.Mutex
	shared  *Server
	skipped []string
)

// Database returns the URL of an empty database, on a server that tests share.
func Database(t testing.TB) string {
	t.Helper()
	return sharedServer(t).Database(t)
}

func sharedServer(t testing.TB) *Server {
	t.Helper()
	bin := needPostgres(t)
	mu.Lock()
	defer mu.Unlock()
	if shared == nil {
		shared = newServer(t, bin)
	}
	return shared
}

// Start returns a server that lasts as long as t, for a test that kills or
// pauses it. Each setting has the form name=value.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := newServer(t, needPostgres(t), settings...)
	t.Cleanup(s.remove)
	return s
}

func needPostgres(t testing.TB) (bin string) {
	t.Helper()
	if bin = findPostgres(); bin != "" {
		return bin
	} else if os.Getenv(require) != "" {
		t.Fatalf("%s is set, but there is no Postgres: %s", require, howToInstall)
	}
	mu.Lock()
	defer mu.Unlock()
	skipped = append(skipped, t.Name())
	t.Skip("needs Postgres: " + howToInstall)
	return ""
}

// Main returns m with a Run that ends by stopping the shared server, and naming the tests that were skipped.
func Main(m *testing.M) interface{ Run() int } { return tests{m} }

type tests struct{ m *testing.M }

func (t tests) Run() int {
	code := t.m.Run()
	if shared != nil {
		shared.remove()
	}
	if len(skipped) > 0 {
		reportSkips()
	}
	return code
}

func reportSkips() {
	out := os.Stderr
	// "go test ./..." hides the output of packages that pass, so go to the terminal if there is one.
	if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer func() { _ = tty.Close() }()
		out = tty
	}
	_, _ = fmt.Fprintf(out, "skipped Postgres tests: %v\n  %s\n", skipped, howToInstall)
}
