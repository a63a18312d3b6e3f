package actors

import "container/heap"

// A queueID says what a run is waiting for. The zero value is room on any runtime.
type queueID struct {
	// runtime, if set, holds the run's session, so only room there will do.
	runtime runtimeID
	// session, if set, is busy with an earlier run, or is closing.
	session string
}

var anyRuntime queueID

// A scheduler holds the waiting runs, and says which is next. Each run is in one
// queue, and keeps its place in the order of arrival when it moves to another.
type scheduler struct {
	runs   map[runID]*queuedRun
	queues map[queueID]*runHeap // none is empty
}

type queuedRun struct {
	id    runID
	queue queueID
	index int // in its heap
}

func newScheduler() *scheduler {
	return &scheduler{runs: map[runID]*queuedRun{}, queues: map[queueID]*runHeap{}}
}

// put adds a run to a queue, or moves it there.
func (s *scheduler) put(id runID, queue queueID) {
	s.remove(id)
	if s.queues[queue] == nil {
		s.queues[queue] = new(runHeap)
	}
	s.runs[id] = &queuedRun{id: id, queue: queue}
	heap.Push(s.queues[queue], s.runs[id])
}

// remove takes a run out, and returns the queue that it was in.
func (s *scheduler) remove(id runID) queueID {
	run := s.runs[id]
	if run == nil {
		return queueID{}
	}
	delete(s.runs, id)
	runs := s.queues[run.queue]
	if heap.Remove(runs, run.index); runs.Len() == 0 {
		delete(s.queues, run.queue)
	}
	return run.queue
}

func (s *scheduler) has(id runID) bool { return s.runs[id] != nil }

func (s *scheduler) total() int { return len(s.runs) }

func (s *scheduler) len(queue queueID) int {
	if runs := s.queues[queue]; runs != nil {
		return runs.Len()
	}
	return 0
}

// next returns the run that has waited longest in any of the queues. It stays in its queue.
func (s *scheduler) next(queues ...queueID) (id runID, queue queueID, found bool) {
	for _, candidate := range queues {
		if runs := s.queues[candidate]; runs != nil && (!found || (*runs)[0].id < id) {
			id, queue, found = (*runs)[0].id, candidate, true
		}
	}
	return id, queue, found
}

// moveAll moves the runs of one queue to another.
func (s *scheduler) moveAll(from, to queueID) {
	for id, _, found := s.next(from); found; id, _, found = s.next(from) {
		s.put(id, to)
	}
}

// A runHeap has the run with the lowest id first.
type runHeap []*queuedRun

func (h *runHeap) Len() int           { return len(*h) }
func (h *runHeap) Less(a, b int) bool { return (*h)[a].id < (*h)[b].id }

func (h *runHeap) Swap(a, b int) {
	runs := *h
	runs[a], runs[b] = runs[b], runs[a]
	runs[a].index, runs[b].index = a, b
}

func (h *runHeap) Push(value any) {
	run := value.(*queuedRun)
	run.index = len(*h)
	*h = append(*h, run)
}

func (h *runHeap) Pop() any {
	last := len(*h) - 1
	run := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return run
}
