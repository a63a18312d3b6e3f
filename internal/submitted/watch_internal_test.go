package submitted

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestWatchHearsOfTheLogAtItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &watch{changed: make(chan struct{}, 1), pace: forOutcome}
		hears := func(log, inbox string) bool {
			time.Sleep(pollEvery)
			w.update(store.Status{Log: log, Inbox: inbox})
			select {
			case <-w.changed:
				return true
			default:
				return false
			}
		}
		must.True(t, hears("1", "a"), "the first poll is heard")
		must.True(t, !hears("2", "a") && !hears("3", "a"), "the log's next changes wait")
		must.True(t, hears("3", "a"), "the last of them is not lost")
		must.True(t, hears("4", ""), "a change of the inbox does not wait")
	})
}
