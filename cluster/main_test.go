package cluster_test

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestMain(m *testing.M) {
	harnesstest.Main()
	if spec := os.Getenv(childVariable); spec != "" {
		runChild(spec)
		return
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}

// errorContains fails the test unless err's text has part.
func errorContains(t testing.TB, err error, part string) {
	t.Helper()
	must.True(t, err != nil, "there is an error that says %q", part)
	must.Contain(t, err.Error(), part)
}

// expectNodeLost checks the error of a run whose node was lost.
func expectNodeLost(t testing.TB, err error) {
	t.Helper()
	must.Is(t, err, cluster.ErrNodeLost)
	must.Equal(t, harness.ErrorKind(err), "transport_closed")
	runtest.MayHaveRun(t, err)
}
