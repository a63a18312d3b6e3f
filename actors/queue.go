package actors

import (
	"container/heap"
	"time"

	"github.com/troupe/troupe/messages"
)

// A job is a run in the Pool's hands: in one queue, or on one slot.
type job struct {
	run          *messages.Run
	caller       caller[messages.RunDone]
	conversation *conversation // nil for a one-shot run
	serial       uint64        // the order of arrival
	arrived      time.Time
	waited       time.Duration
	bounces      int // runtimes that died before it was sent
	answered     bool

	queue   *queue
	index   int
	unwatch func() bool // set while it waits
	slot    *slot
}

// A queue yields jobs in order of arrival. It is a heap because they do not
// join in that order: one that waited for its session keeps its place.
type queue struct{ jobs byArrival }

func (q *queue) len() int { return len(q.jobs) }

func (q *queue) add(j *job) {
	j.queue = q
	heap.Push(&q.jobs, j)
}

// first returns the job that has waited longest, or nil.
func (q *queue) first() *job {
	if len(q.jobs) == 0 {
		return nil
	}
	return q.jobs[0]
}

func (j *job) dequeue() {
	heap.Remove(&j.queue.jobs, j.index)
	j.queue = nil
}

type byArrival []*job

func (h *byArrival) Len() int           { return len(*h) }
func (h *byArrival) Less(a, b int) bool { return (*h)[a].serial < (*h)[b].serial }

func (h *byArrival) Swap(a, b int) {
	jobs := *h
	jobs[a], jobs[b] = jobs[b], jobs[a]
	jobs[a].index, jobs[b].index = a, b
}

func (h *byArrival) Push(value any) {
	j := value.(*job)
	j.index = len(*h)
	*h = append(*h, j)
}

func (h *byArrival) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return j
}
