package agent

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/must"
)

// A deltaSink joins what a deltaMerger sends, with each change of kind marked.
type deltaSink struct {
	mu    sync.Mutex
	kind  string
	text  string
	items int
}

func (s *deltaSink) add(kind, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if kind != s.kind {
		s.kind, s.text = kind, s.text+"<"+kind+">"
	}
	s.text, s.items = s.text+text, s.items+1
}

func (s *deltaSink) sent() (text string, items int) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text, s.items
}

func TestNoDeltaIsHeldPastItsWindow(t *testing.T) {
	for window, limit := range map[time.Duration]time.Duration{watchedWindow: 100 * time.Millisecond, unwatchedWindow: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			var got, want deltaSink
			var checks sync.WaitGroup
			merger, random := &deltaMerger{send: got.add, window: window}, rand.New(rand.NewPCG(1, 2))
			const deltas = 2000
			for i := range deltas {
				kind := []string{"reasoning", "text"}[i/500%2]
				merger.add(kind, fmt.Sprint(i, " "))
				want.add(kind, fmt.Sprint(i, " "))
				size := len(want.text)
				checks.Go(func() {
					time.Sleep(limit + 1)
					got.mu.Lock()
					defer got.mu.Unlock()
					must.True(t, len(got.text) >= size, "delta %d was held for over %v", i, limit)
				})
				gap := time.Duration(random.IntN(20)) * time.Millisecond
				if random.IntN(100) == 0 {
					gap = time.Minute // the model stalls
				}
				time.Sleep(gap)
			}
			checks.Wait()
			text, items := got.sent()
			must.Equal(t, text, want.text)
			must.True(t, items < deltas/5, "%d deltas became %d items", deltas, items)
		})
	}
}

func TestTheFirstAndLastDeltasDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got deltaSink
		merger := &deltaMerger{send: got.add, window: watchedWindow}
		expect := func(want string) {
			t.Helper()
			text, _ := got.sent()
			must.Equal(t, text, want)
		}
		merger.add("reasoning", "a")
		merger.add("reasoning", "b")
		expect("<reasoning>a")
		merger.add("text", "c")
		merger.add("text", "d")
		expect("<reasoning>ab<text>c")
		merger.endAttempt()
		expect("<reasoning>ab<text>cd")
		merger.add("text", "e")
		expect("<reasoning>ab<text>cde")

		large := strings.Repeat("x", maxMerged)
		merger.add("text", large)
		expect("<reasoning>ab<text>cde" + large)
	})
}
