package batch

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func TestAnUnwellNodeDoesNotStopABatch(t *testing.T) {
	for _, refusal := range []error{harness.ErrAuth, harness.ErrNoBalance} {
		b := New(Options{Drain: t.Context(), Halt: t.Context(), MaxFailures: 10})
		b.finish(newJob(b, one, nil, nil), fmt.Errorf("%w: %w", harness.ErrTryAgain, refusal))
		must.OK(t, b.Stopped())
		b.finish(newJob(b, two, nil, nil), refusal)
		must.True(t, b.Stopped() != nil, "%v stops the batch", refusal)
	}
}
