package files

import (
	"errors"
	"hash/maphash"
	"sync"
)

var (
	errUnread  = errors.New("it exists and you have not read it; read the file, then retry")
	errChanged = errors.New("it has changed since you read it; read the file again, then retry")
	errRemoved = errors.New("it has been removed since you read it; read the file again, then retry")
)

// A version is a hash of a file's content. Timestamps are too coarse to tell quick changes apart.
type version uint64

var seed = maphash.MakeSeed()

func versionOf(content string) version { return version(maphash.String(seed, content)) }

// A view names one file, by its resolved path, as one agent knows it.
type view struct{ agent, path string }

// versions holds what each agent last read or wrote, so that none replaces text that it has not seen.
type versions struct{ views sync.Map }

func (v *versions) record(at view, seen version) { v.views.Store(at, seen) }
func (v *versions) forget(at view)               { v.views.Delete(at) }

func (v *versions) lookup(at view) (version, bool) {
	value, _ := v.views.Load(at)
	seen, ok := value.(version)
	return seen, ok
}
