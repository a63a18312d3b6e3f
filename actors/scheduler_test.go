package actors

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func drain(s *scheduler, queues ...queueID) (order []runID) {
	for id, _, found := s.next(queues...); found; id, _, found = s.next(queues...) {
		s.remove(id)
		order = append(order, id)
	}
	return order
}

func TestSchedulerServesTheOldestRunOfTheGivenQueues(t *testing.T) {
	s, first, chat := newScheduler(), queueID{runtime: 1}, queueID{session: "chat"}
	for id, queue := range map[runID]queueID{1: chat, 2: first, 3: anyRuntime, 4: first, 5: chat, 6: anyRuntime} {
		s.put(id, queue)
	}
	must.Equal(t, fmt.Sprint(drain(s, anyRuntime, first)), "[2 3 4 6]")
	must.Equal(t, s.total(), s.len(chat))
}

func TestRunKeepsItsPlaceWhenItMoves(t *testing.T) {
	s, first := newScheduler(), queueID{runtime: 1}
	for id, queue := range map[runID]queueID{1: {session: "chat"}, 2: anyRuntime, 3: first, 4: anyRuntime, 5: first} {
		s.put(id, queue)
	}
	s.put(1, anyRuntime)
	s.moveAll(first, anyRuntime)
	must.Equal(t, s.remove(4), anyRuntime)
	must.Equal(t, fmt.Sprint(drain(s, anyRuntime)), "[1 2 3 5]")
	must.Equal(t, len(s.queues)+len(s.runs), 0)
}
