package cluster

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func TestRelayAnswersNoRequestOfACancelledRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		toClient := newStream()
		go func() {
			defer cancel()
			_, _ = toClient.next(ctx) // the runtime's request
		}()
		_, err := relayCall(ctx, runtest.LateBackend{Method: wire.MethodApproval}, request{}, newStream(), toClient)
		must.Is(t, err, context.Canceled)
	})
}
