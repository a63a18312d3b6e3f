package dsh_test

import (
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
)

func TestMain(m *testing.M) {
	harnesstest.Main()
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}
