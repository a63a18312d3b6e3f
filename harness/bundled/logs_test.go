package bundled_test

import (
	"io/fs"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestSessionsInAFolder(t *testing.T) {
	dir, ctx := t.TempDir(), must.Context(t)
	folder := store.NewFolder(dir)
	for i, id := range []string{"first", "second", "third"} {
		must.OK(t, store.WithLock(ctx, folder, id, func(w store.Writer) error {
			return w.Append(ctx, store.Entry{Data: []byte(id), Time: time.Unix(int64(i), 0), Workspace: "/srv"})
		}))
	}
	held := must.Get(folder.Lock(ctx, "second"))
	must.Is(t, bundled.RemoveSession(dir, "second"), harness.ErrSessionLocked)
	must.OK(t, held.Unlock(ctx))
	must.OK(t, bundled.RemoveSession(dir, "second"))
	must.Is(t, bundled.RemoveSession(dir, "second"), fs.ErrNotExist)

	listed := must.Get(bundled.Sessions(dir))
	must.Equal(t, len(listed), 2)
	must.Equal(t, listed[0], bundled.SessionLog{ID: "third", Workspace: "/srv", Updated: time.Unix(2, 0), Bytes: 5})
	must.Equal(t, listed[1].ID, "first")
}
