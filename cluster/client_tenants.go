package cluster

import (
	"container/list"
)

// waitingRuns holds the runs that wait for a node. Tenants take turns, and each one's runs go in order.
type waitingRuns struct {
	turns    list.List                // of each tenant's *list.List of *waitingRun, none of them empty
	byTenant map[string]*list.Element // in turns
	count    int
}

type waitingRun struct {
	result  chan waitResult
	tenant  string
	element *list.Element // nil once it has been removed
}

// add adds a run. One that has waited before goes first.
func (w *waitingRuns) add(tenant string, first bool) *waitingRun {
	if w.byTenant == nil {
		w.byTenant = map[string]*list.Element{}
	}
	if w.byTenant[tenant] == nil {
		w.byTenant[tenant] = w.turns.PushBack(new(list.List))
	}
	run, runs := &waitingRun{result: make(chan waitResult, 1), tenant: tenant}, w.byTenant[tenant].Value.(*list.List)
	if run.element = runs.PushBack(run); first {
		runs.MoveToFront(run.element)
		w.turns.MoveToFront(w.byTenant[tenant])
	}
	w.count++
	return run
}

func (w *waitingRuns) remove(run *waitingRun) {
	if run.element == nil {
		return
	}
	runs := w.byTenant[run.tenant].Value.(*list.List)
	runs.Remove(run.element)
	run.element = nil
	w.count--
	if runs.Len() == 0 {
		w.turns.Remove(w.byTenant[run.tenant])
		delete(w.byTenant, run.tenant)
	}
}

// answerFirst gives the first run its result, which ends its tenant's turn.
func (w *waitingRuns) answerFirst(r waitResult) {
	turn := w.turns.Front()
	run := turn.Value.(*list.List).Front().Value.(*waitingRun)
	w.turns.MoveToBack(turn)
	w.remove(run)
	run.result <- r
}
