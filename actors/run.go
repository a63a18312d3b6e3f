package actors

import (
	"bytes"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

type (
	// notifications are consecutive ones about one session and its subagents. Nobody may change them.
	notifications struct {
		private
		frames []wire.Frame
	}
	// promptAccepted carries the message id from the prompt's response, or why there is none.
	promptAccepted struct {
		private
		messageID string
		err       error
	}
	// abandonRun ends the run for its caller. The Run goes on watching until the session is idle.
	abandonRun struct {
		private
		err error
	}
	// abortRun ends the run altogether.
	abortRun struct {
		private
		err error
	}
	// runDeadline is the Run's timer: first for the receipt, then for subagents or a goal that have gone quiet.
	runDeadline struct{}

	// runOutcome is a Run's report to its Session. An abandoned run reports
	// again, without a result, when its session is idle.
	runOutcome struct {
		id     runID
		result *messages.Result
		err    error
		turn   turnStatus
	}
)

// A turnStatus says what the runtime is doing with a run's prompt.
type turnStatus int

const (
	turnEnded     turnStatus = iota // the session is idle
	turnAbandoned                   // still working, and the Run will report when that ends
	turnUnknown                     // perhaps still working, and the Run no longer watches
)

type runState int

const (
	runAwaitingResponse runState = iota // which has the prompt's message id
	runAwaitingReceipt                  // the event that lists that id
	runCollecting
	runOver
)

// A runActor follows one prompt, from its receipt until the session is idle.
type runActor struct {
	actorBase
	link    *link
	session address
	id      runID
	root    string
	isStock bool // its root may go idle before its goal and its background commands are done

	state     runState
	collector *collector // nil once the caller has its answer
	messageID string
	// The receipt usually comes before the response that names it, so
	// notifications wait in early until then.
	early      []wire.Notification
	earlySize  int
	rootIdle   bool
	subagents  subagents
	laterTurns laterTurns
}

func (r *runActor) Receive(ctx actor.Context) {
	defer r.guard()
	switch m := r.unwrap(ctx).(type) {
	case notifications:
		for i := range m.frames {
			r.take(&m.frames[i].Notification)
		}
	case promptAccepted:
		r.accept(m)
	case runDeadline:
		r.timeOut()
	case abandonRun:
		r.report(m.err, turnAbandoned)
	case abortRun:
		r.report(m.err, turnUnknown)
	}
}

func (r *runActor) accept(m promptAccepted) {
	if r.state != runAwaitingResponse {
		return
	}
	if m.err != nil {
		r.failWithoutResponse(m.err)
		return
	}
	early := r.early
	r.state, r.messageID, r.early = runAwaitingReceipt, m.messageID, nil
	for i := range early {
		r.take(&early[i])
	}
	if r.state == runAwaitingReceipt && r.link.hasProcess() { // only a process can lose a receipt
		r.startTimer(runDeadline{}, r.link.cfg.RequestTimeout)
	}
}

// failWithoutResponse fails a run that will never learn its message id. If the
// session has sent any receipt it is working, and must take no other run until it is idle.
func (r *runActor) failWithoutResponse(err error) {
	for _, n := range slices.Backward(r.early) {
		if ids := n.Event.Receipts(); n.SessionID == r.root && len(ids) > 0 {
			r.report(err, turnAbandoned)
			r.accept(promptAccepted{messageID: ids[0]})
			return
		}
	}
	r.report(err, turnUnknown)
}

func (r *runActor) take(n *wire.Notification) {
	switch r.state {
	case runAwaitingResponse:
		r.early, r.earlySize = append(r.early, *n), r.earlySize+n.Size()
		if limit := r.link.cfg.Limits.HistoryBytes; r.earlySize > limit {
			r.failWithoutResponse(historyFull(limit))
		}
	case runAwaitingReceipt:
		if n.SessionID == r.root && isReceipt(n.Event, r.messageID) {
			r.state = runCollecting
			r.stopTimer(runDeadline{})
			r.collect(n)
		}
	case runCollecting:
		r.collect(n)
	case runOver:
	}
}

func isReceipt(e wire.Event, messageID string) bool {
	// Most have this very form, which spares decoding the prompt.
	usual := e.Type == wire.EventInboxSpliced && bytes.Contains(e.Data, []byte(`,"inserted":[{"id":"`+messageID+`",`))
	return usual || slices.Contains(e.Receipts(), messageID)
}

func (r *runActor) collect(n *wire.Notification) {
	if r.collector != nil {
		if err := r.collector.add(n); err != nil {
			r.report(err, turnAbandoned)
		}
	}
	if r.rootIdle {
		r.stopTimer(runDeadline{}) // the subagents are not quiet after all
	}
	if n.SessionID == r.root && r.isStock {
		r.laterTurns.update(n, r.rootIdle)
	}
	if n.Method != wire.SessionEvent {
		if status := n.Status(); n.SessionID == r.root && status != "" {
			r.rootIdle = status == "idle"
		} else {
			r.subagents.update(r.root, n, status)
		}
	}

	// An idle root is not the end while a subagent works, because its outcome will wake the root again.
	// The same holds for a goal and a background command.
	switch {
	case !r.rootIdle:
	case r.subagents.unfinished() == 0 && !r.laterTurns.expected(), r.collector != nil && r.collector.request.FirstIdle:
		r.report(r.turnError(), turnEnded)
	case r.subagents.count[subagentRunning] == 0 && len(r.laterTurns.jobs) == 0:
		r.startTimer(runDeadline{}, r.link.cfg.SubagentGrace)
	}
}

func (r *runActor) timeOut() {
	if r.state == runAwaitingReceipt {
		r.report(&messages.RequestTimeoutError{
			Method: "the receipt of " + wire.MethodPrompt, Timeout: r.link.cfg.RequestTimeout, Stderr: r.link.rpc.stderr(),
		}, turnUnknown)
		return
	}
	err := r.turnError()
	if err == nil && r.subagents.count[subagentIdle] > 0 { // a subagent that never ran has no outcome to miss
		err = &messages.ProtocolError{Reason: "a subagent went idle and was never reported finished"}
	}
	r.report(err, turnEnded)
}

func (r *runActor) turnError() error {
	if r.collector == nil {
		return nil
	}
	return r.collector.endTurn()
}

func (r *runActor) report(err error, turn turnStatus) {
	if r.state == runOver || r.collector == nil && turn == turnAbandoned {
		return
	}
	outcome := runOutcome{id: r.id, err: err, turn: turn}
	if r.collector != nil {
		outcome.result, r.collector = r.collector.finish(), nil
	}
	if turn != turnAbandoned {
		r.state = runOver
	}
	r.session.post(outcome)
}
