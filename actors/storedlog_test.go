package actors

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

// A run can be cancelled after it has moved the process's copy, and before its prompt.
// The copy is flushed when it is closed, which may be while the next run is opening it.
func TestRunThatStoredNothingMovesNothing(t *testing.T) {
	ctx, folder := must.Context(t), store.NewFolder(t.TempDir())
	log := newStoredLog(folder, "chat")
	defer log.close()
	lock := func(run runID) (current bool) {
		_, current, err := log.lock(ctx, run)
		must.OK(t, err)
		return current
	}
	lock(1)
	must.OK(t, log.append(ctx, "/first", []byte("turn\n")))
	must.True(t, lock(2), "the copy is current")
	log.markMoved()
	must.True(t, !lock(3), "the copy must be loaded again")
	must.True(t, log.append(ctx, "/second", []byte("flush\n")) != nil, "the moved copy is not stored")
	page, _, err := folder.List(ctx, "", 1)
	must.OK(t, err)
	must.Equal(t, page[0].Workspace, "/first")
}
