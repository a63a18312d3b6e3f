package cluster

import (
	"maps"
	"slices"
	"sync"
)

const minRecent = 10_000

// A recentMap keeps the last minRecent keys that were put, and at most
// as many more. Its zero value is empty, and it is safe for concurrent use.
type recentMap[V any] struct {
	mu           sync.Mutex
	newer, older map[string]V // no key is in both
}

func (r *recentMap[V]) put(key string, value V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == minRecent {
		r.newer, r.older = map[string]V{}, r.newer
	}
	delete(r.older, key)
	r.newer[key] = value
}

func (r *recentMap[V]) get(key string) (value V, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if value, ok = r.newer[key]; !ok {
		value, ok = r.older[key]
	}
	return value, ok
}

func (r *recentMap[V]) delete(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.newer, key)
	delete(r.older, key)
}

func (r *recentMap[V]) keys() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(r.newer)), maps.Keys(r.older))
}
