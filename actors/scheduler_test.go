package actors

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func drain(s *scheduler, queues ...queueID) (order []runID) {
	for id, _, found := s.next(queues...); found; id, _, found = s.next(queues...) {
		s.starts(id)
		s.remove(id)
		order = append(order, id)
	}
	return order
}

func TestSchedulerServesTheOldestRunOfTheGivenQueues(t *testing.T) {
	s, first, chat := newScheduler(), queueID{runtime: 1}, queueID{session: "chat"}
	for i, queue := range []queueID{chat, first, anyRuntime, first, chat, anyRuntime} {
		s.add(runID(i+1), "", false, queue)
	}
	must.Equal(t, fmt.Sprint(drain(s, anyRuntime, first)), "[2 3 4 6]")
	must.Equal(t, s.total(), s.len(chat))
}

func TestRunKeepsItsPlaceWhenItMoves(t *testing.T) {
	s, first := newScheduler(), queueID{runtime: 1}
	for i, queue := range []queueID{{session: "chat"}, anyRuntime, first, anyRuntime, first} {
		s.add(runID(i+1), "", false, queue)
	}
	s.move(1, anyRuntime)
	s.moveAll(first, anyRuntime)
	must.Equal(t, s.remove(4), anyRuntime)
	must.Equal(t, fmt.Sprint(drain(s, anyRuntime)), "[1 2 3 5]")
	must.Equal(t, len(s.queues)+len(s.runs)+len(s.tenants), 0)
}

func TestTenantsTakeTurns(t *testing.T) {
	s, chat := newScheduler(), queueID{session: "chat"}
	for id := range runID(7) {
		s.add(id+1, "busy", false, anyRuntime)
	}
	for id := range runID(3) {
		s.starts(id + 1)
		s.remove(id + 1)
	}
	s.add(10, "late", false, anyRuntime)
	s.add(11, "late", false, anyRuntime)
	s.add(12, "late", false, anyRuntime)
	s.add(20, "busy", true, anyRuntime)
	s.add(30, "busy", false, chat)
	s.add(31, "other", false, chat)
	must.Equal(t, fmt.Sprint(drain(s, anyRuntime), drain(s, chat)), "[20 4 10 5 11 6 12 7] [30 31]")
}

func TestTenantWithABacklogIsNotStarved(t *testing.T) {
	s := newScheduler()
	for id := range runID(5) {
		s.add(id+1, "backlog", false, anyRuntime)
	}
	for next := runID(10); next < 25; next++ {
		s.add(next, fmt.Sprint("newcomer ", next), false, anyRuntime)
		id, _, _ := s.next(anyRuntime)
		s.starts(id)
		s.remove(id)
	}
	must.True(t, !s.has(5), "the backlog has been served")
}
