package harnesstest_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness/harnesstest"
)

func TestMain(m *testing.M) {
	harnesstest.Main()
	goleak.VerifyTestMain(m)
}
