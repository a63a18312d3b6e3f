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
	// system and key are what it is for.
	system []string
	key    []file
}

// A file is a path and what it leads to.
type file struct {
	path          string
	write         bool
	device, inode uint64
}

// use calls f with a ruleset for paths.
func (c *rulesetCache) use(abi int, paths Paths, f func(ruleset int) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := keyOf(paths)
	if c.expiry != nil && slices.Equal(key, c.key) && slices.Equal(paths.System, c.system) {
		return f(c.fd)
	}
	c.empty()
	fd, err := newRuleset(abi, paths)
	if err != nil {
		return err
	}
	c.fd, c.system, c.key, c.expiry = fd, paths.System, key, time.AfterFunc(rulesetLifetime, c.clear)
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	if uint64(cachedRulesets.Add(1)) > limit.Cur/16 {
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
		c.expiry, c.system, c.key = nil, nil, nil
	}
}

func keyOf(paths Paths) (key []file) {
	for i, path := range slices.Concat(paths.Read, paths.Write) {
		var stat unix.Stat_t
		_ = unix.Lstat(path, &stat)
		key = append(key, file{path, i >= len(paths.Read), stat.Dev, stat.Ino})
	}
	return key
}
