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
// queue, and keeps its place in the order when it moves to another.
//
// Runs go in rounds, in which each tenant has one. A tenant that has none waiting joins the next round.
type scheduler struct {
	runs    map[runID]*queuedRun
	queues  map[queueID]*runHeap // none is empty
	tenants map[string]*tenant   // those with runs waiting
	round   uint64               // of the latest run to start
}

type tenant struct {
	name      string
	waiting   int
	lastRound uint64
}

type queuedRun struct {
	id     runID
	tenant *tenant
	round  uint64 // zero for a run that goes before all rounds
	queue  queueID
	index  int // in its heap
}

func newScheduler() *scheduler {
	return &scheduler{runs: map[runID]*queuedRun{}, queues: map[queueID]*runHeap{}, tenants: map[string]*tenant{}}
}

// add puts a run in a queue, in its tenant's next round unless it is urgent.
func (s *scheduler) add(id runID, tenantName string, urgent bool, queue queueID) {
	t := s.tenants[tenantName]
	if t == nil {
		t = &tenant{name: tenantName}
		s.tenants[tenantName] = t
	}
	run := &queuedRun{id: id, tenant: t}
	if t.waiting++; !urgent {
		t.lastRound = max(t.lastRound, s.round) + 1
		run.round = t.lastRound
	}
	s.runs[id] = run
	s.push(run, queue)
}

// move moves a run to another queue.
func (s *scheduler) move(id runID, queue queueID) {
	s.pull(s.runs[id])
	s.push(s.runs[id], queue)
}

func (s *scheduler) push(run *queuedRun, queue queueID) {
	if s.queues[queue] == nil {
		s.queues[queue] = new(runHeap)
	}
	run.queue = queue
	heap.Push(s.queues[queue], run)
}

func (s *scheduler) pull(run *queuedRun) {
	runs := s.queues[run.queue]
	if heap.Remove(runs, run.index); runs.Len() == 0 {
		delete(s.queues, run.queue)
	}
}

// hurry makes a run urgent.
func (s *scheduler) hurry(id runID) {
	s.runs[id].round = 0
	s.move(id, s.runs[id].queue)
}

// starts records that a run's turn has come.
func (s *scheduler) starts(id runID) { s.round = max(s.round, s.runs[id].round) }

// remove takes a run out, and returns the queue that it was in.
func (s *scheduler) remove(id runID) queueID {
	run := s.runs[id]
	if run == nil {
		return queueID{}
	}
	delete(s.runs, id)
	s.pull(run)
	if run.tenant.waiting--; run.tenant.waiting == 0 {
		delete(s.tenants, run.tenant.name)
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

// next returns the first run in any of the queues. It stays in its queue.
func (s *scheduler) next(queues ...queueID) (id runID, queue queueID, found bool) {
	for _, candidate := range queues {
		if runs := s.queues[candidate]; runs != nil && (!found || (*runs)[0].before(s.runs[id])) {
			id, queue, found = (*runs)[0].id, candidate, true
		}
	}
	return id, queue, found
}

// moveAll moves the runs of one queue to another.
func (s *scheduler) moveAll(from, to queueID) {
	for id, _, found := s.next(from); found; id, _, found = s.next(from) {
		s.move(id, to)
	}
}

// before orders runs by round, and then by arrival. A conversation's turns go only by arrival.
func (r *queuedRun) before(other *queuedRun) bool {
	if r.round != other.round && r.queue.session == "" {
		return r.round < other.round
	}
	return r.id < other.id
}

// A runHeap has the first run first.
type runHeap []*queuedRun

func (h *runHeap) Len() int           { return len(*h) }
func (h *runHeap) Less(a, b int) bool { return (*h)[a].before((*h)[b]) }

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
