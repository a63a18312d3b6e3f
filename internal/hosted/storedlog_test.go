package hosted

import (
	"testing"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

// A run can be cancelled after it has moved the process's copy, and before its prompt.
// The copy is flushed when it is closed, which may be while the next run is opening it.
func TestRunThatStoredNothingMovesNothing(t *testing.T) {
	ctx, folder := must.Context(t), store.NewFolder(t.TempDir())
	log := newStoredLog(folder, "chat")
	defer log.close()
	lock := func() (current bool) {
		_, current, err := log.lock(ctx, new(driver.Run))
		must.OK(t, err)
		return current
	}
	lock()
	must.OK(t, log.append(ctx, "/first", []byte("turn\n")))
	must.True(t, lock(), "the copy is current")
	log.markMoved()
	must.True(t, !lock(), "the copy must be loaded again")
	must.True(t, log.append(ctx, "/second", []byte("flush\n")) != nil, "the moved copy is not stored")
	page, _, err := folder.List(ctx, "", 1)
	must.OK(t, err)
	must.Equal(t, page[0].Workspace, "/first")
}
