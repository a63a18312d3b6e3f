package agent

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/must"
)

func TestTenantsTakeTurnsAtCommands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := newCommandSlots(1)
		release := must.Get(slots.take(t.Context(), "first", new(run)))
		cancelled, cancel := context.WithCancel(t.Context())
		started := make(chan string, 9)
		for tenant := range strings.FieldsSeq("a a a a b b gone gone c") {
			ctx := t.Context()
			if tenant == "gone" {
				ctx = cancelled
			}
			go func() {
				if release, err := slots.take(ctx, tenant, new(run)); err == nil {
					started <- tenant
					time.Sleep(time.Second)
					release()
				}
			}()
			synctest.Wait()
		}
		cancel()
		synctest.Wait()
		must.Equal(t, len(started), 0)
		release()
		for tenant := range strings.FieldsSeq("a b c a b a a") {
			must.Equal(t, <-started, tenant)
		}
		must.Get(slots.take(t.Context(), "last", new(run)))
	})
}
