package submitted

import "sync"

const (
	// minCachedLog is the size below which a log is cheap enough to read again.
	minCachedLog = 32 << 10
	// maxCached bounds the bytes of records that the cached views hold. Other events take no room in a view.
	maxCached = 32 << 20
	// viewOverhead is about what a view without records takes.
	viewOverhead = 1 << 10
)

// A viewCache keeps views between calls, so that the next call reads only what is new in a long log.
type viewCache struct {
	mu    sync.Mutex
	views map[string]*view // that no call is using
	size  int
}

// view returns a view for the caller alone, which has to refresh it, and may then release it.
func (h *Host) view(id string) *view {
	c := &h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.remove(id); v != nil {
		return v
	}
	return &view{queue: h.opts.Queue, id: id}
}

// release leaves a view for a later call. If there is no room, it drops others at random.
func (h *Host) release(v *view) {
	if v.cursor.Size() < minCachedLog || v.size > maxCached {
		return
	}
	v.requests, v.follower = nil, nil
	c := &h.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(v.id)
	for id := range c.views {
		if c.size+v.size <= maxCached {
			break
		}
		c.remove(id)
	}
	c.views[v.id] = v
	c.size += v.size
}

func (c *viewCache) remove(id string) *view {
	v := c.views[id]
	if v != nil {
		delete(c.views, id)
		c.size -= v.size
	}
	return v
}
