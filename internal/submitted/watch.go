package submitted

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/store"
)

// pollEvery leaves time, within a second, for text to be merged, stored and read.
const pollEvery = 200 * time.Millisecond

// A pace is how often a watch hears that only the log has changed. A run that streams changes it several times a second.
type pace time.Duration

const (
	everyPoll = pace(0)
	// forOutcome is enough, since the inbox changes too when a run ends, unless another is behind it.
	forOutcome = pace(3 * pollEvery)
	inboxOnly  = pace(math.MaxInt64)
)

// A watch tells one goroutine of a conversation's changes.
type watch struct {
	changed   chan struct{} // has room for one
	pace      pace
	signalled time.Time
	last      *store.Status // nil until the first poll
}

// watch returns a channel that gets a value after each change of a conversation, and at times without one.
func (h *Host) watch(id string, pace pace) (changed <-chan struct{}, stop func()) {
	h.Start()
	w := &watch{changed: make(chan struct{}, 1), pace: pace}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.watches[id] = append(h.watches[id], w)
	return w.changed, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.watches[id] = slices.DeleteFunc(h.watches[id], func(other *watch) bool { return other == w }); len(h.watches[id]) == 0 {
			delete(h.watches, id)
		}
	}
}

// wake spares a conversation's watches the wait for the next poll. The caller has mu.
func (h *Host) wake(id string) {
	for _, w := range h.watches[id] {
		signal(w.changed)
	}
}

// poll asks the store about all the watched conversations at once, until the Host is closed.
func (h *Host) poll() {
	for sleep(h.life, pollEvery, nil) {
		h.mu.Lock()
		ids := slices.Collect(maps.Keys(h.watches))
		h.mu.Unlock()
		if len(ids) == 0 {
			continue
		}
		var statuses []store.Status
		err := guard.Call(func() (err error) {
			statuses, err = h.opts.Queue.Stat(h.life, ids)
			return err
		})
		h.mu.Lock()
		for i, id := range ids {
			for _, w := range h.watches[id] {
				if err == nil {
					w.update(statuses[i])
				} else if w.pace != inboxOnly {
					signal(w.changed) // so that its reader meets the failure, and does not wait for ever
				}
			}
		}
		h.mu.Unlock()
	}
}

func (w *watch) update(status store.Status) {
	if w.last != nil && time.Since(w.signalled) < time.Duration(w.pace) {
		status.Log = w.last.Log
	}
	if w.last == nil || *w.last != status {
		w.last, w.signalled = &status, time.Now()
		signal(w.changed)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
