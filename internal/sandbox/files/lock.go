package files

import (
	"context"
	"strings"
	"sync"
)

// locks has a channel for each path that some session is changing. Unlocking closes it.
var locks sync.Map

// lock waits until no other call in this process is changing the file at a resolved path.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	key := strings.ToLower(path) // some file systems ignore case
	mine := make(chan struct{})
	for ctx.Err() == nil {
		theirs, held := locks.LoadOrStore(key, mine)
		if !held {
			return func() { locks.Delete(key); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}
