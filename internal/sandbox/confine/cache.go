//go:build linux && (amd64 || arm64)

package confine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// rulesetLifetime is short, because a rule is for a file, not a name, and files such as resolv.conf get replaced.
const rulesetLifetime = 5 * time.Second

// cachedRulesets counts the descriptors that all caches hold.
var cachedRulesets atomic.Int64

// A rulesetCache keeps a session's ruleset between its commands, since making one is much of the cost of a start.
type rulesetCache struct {
	mu     sync.Mutex
	expiry *time.Timer // nil if the cache is empty
	fd     int
	key    pathsKey
}

// A pathsKey tells whether paths are still what they were.
type pathsKey struct {
	system []string
	files  []file
}

// A file is a path and what it leads to.
type file struct {
	Mount
	device, inode uint64
}

func (k pathsKey) equal(other pathsKey) bool {
	return slices.Equal(k.files, other.files) && slices.Equal(k.system, other.system)
}

// use calls f with a ruleset for paths.
func (c *rulesetCache) use(abi int, paths Paths, f func(ruleset int) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := keyOf(paths)
	if c.expiry != nil && key.equal(c.key) {
		return f(c.fd)
	}
	c.empty()
	fd, err := newRuleset(abi, paths)
	if err != nil {
		return err
	}
	c.fd, c.key, c.expiry = fd, key, time.AfterFunc(rulesetLifetime, c.clear)
	if cachedRulesets.Add(1) > descriptorLimit()/16 {
		defer c.empty()
	}
	return f(fd)
}

func (c *rulesetCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.empty()
}

func (c *rulesetCache) empty() {
	if c.expiry != nil {
		c.expiry.Stop()
		closeFD(c.fd)
		cachedRulesets.Add(-1)
		c.expiry, c.key = nil, pathsKey{}
	}
}

func keyOf(paths Paths) pathsKey {
	key := pathsKey{system: paths.System}
	add := func(m Mount) {
		var stat unix.Stat_t
		_ = unix.Lstat(m.Source, &stat)
		key.files = append(key.files, file{m, stat.Dev, stat.Ino})
	}
	for i, path := range slices.Concat(paths.Read, paths.Write) {
		add(Mount{Source: path, ReadOnly: i < len(paths.Read)})
	}
	for _, m := range paths.Mounts {
		add(m)
	}
	return key
}

func descriptorLimit() int64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int64(limit.Cur)
}
