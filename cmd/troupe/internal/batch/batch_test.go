package batch

import (
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func TestAnUnwellNodeDoesNotStopABatch(t *testing.T) {
	for _, refusal := range []error{harness.ErrAuth, harness.ErrNoBalance} {
		b := New(Options{Drain: t.Context(), Halt: t.Context(), MaxFailures: 10}, nil)
		b.noteEnd(time.Now(), fmt.Errorf("%w: %w", harness.ErrTryAgain, refusal))
		must.OK(t, b.Status().Stopped)
		b.noteEnd(time.Now(), refusal)
		must.True(t, b.Status().Stopped != nil, "%v stops the batch", refusal)
	}
}
