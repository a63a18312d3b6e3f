// Package contexts combines contexts.
package contexts

import (
	"context"
	"time"
)

// Until returns a child of parent that is also cancelled when any of the others ends.
func Until(parent context.Context, others ...context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	stops := make([]func() bool, len(others))
	for i, other := range others {
		stops[i] = context.AfterFunc(other, cancel)
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel()
	}
}

// HasEnded reports whether ctx has ended, or is about to because its deadline has passed.
func HasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}
