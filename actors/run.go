package actors

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

type (
	// notice is a notification of the run's session tree. It points into a batch
	// that is used again. That is safe because a Run is inline, and gets all its
	// mail from its Runtime, timers too: it has read each message when Send returns.
	notice wire.Notification
	// accepted carries the prompt's response, or why it is of no use.
	accepted struct {
		private
		messageID string
		err       error
	}
	// abandon ends the run for its caller. The actor follows the session on, until it is idle.
	abandon struct {
		private
		err error
	}
	// abort ends the run outright.
	abort struct {
		private
		err error
	}
	// outcome is a Run's report to its Runtime. After one that is following comes one more.
	outcome struct {
		task   *task
		result *messages.Result
		err    error
		ending ending
	}
)

func (*notice) IgnoreDeadLetterLogging() {}

// An ending says where an outcome leaves the session.
type ending int

const (
	settled   ending = iota // idle
	following               // at work, for nobody
	unknown                 // perhaps at work, and no longer followed
)

// A runActor collects one prompt's notifications, from its receipt through idle.
type runActor struct {
	cfg     *Config
	runtime address
	task    *task // only to name in outcomes
	prompt  *messages.Prompt
	live    *messages.Feed[wire.Notification]
	root    string
	self    address

	// The receipt usually comes before the response that names it, so until
	// then notifications wait in early.
	messageID string
	early     []wire.Notification
	received  bool

	result   messages.Result
	history  []wire.Notification
	kept     int // bytes in early or history
	turn     wire.TurnEnd
	rootIdle bool
	crew     crew
	deadline alarm // for the receipt, then for subagents that have gone quiet

	abandoned bool // the caller has its answer
	over      bool
}

func (r *runActor) Receive(ctx actor.Context) {
	defer guard()
	switch m := open(ctx).(type) {
	case *actor.Started:
		r.self = addressOf(ctx)
		r.self.via = &r.runtime
	case *notice:
		r.take((*wire.Notification)(m))
	case accepted:
		r.accept(m)
	case ring:
		m.answer()
	case abandon:
		r.report(m.err, following)
	case abort:
		r.report(m.err, unknown)
	case *actor.Stopping:
		r.deadline.stop()
	}
}

func (r *runActor) accept(m accepted) {
	if r.received {
		return
	}
	if m.err != nil {
		r.guessReceipt(m.err)
		return
	}
	early := r.early
	r.messageID, r.early, r.kept = m.messageID, nil, 0
	for i := range early {
		r.take(&early[i])
	}
	if !r.received && !r.over {
		r.deadline.set(r.self, r.cfg.RequestTimeout, func() {
			r.report(&messages.RequestTimeoutError{Method: "the receipt of " + wire.MethodPrompt, Timeout: r.cfg.RequestTimeout}, unknown)
		})
	}
}

// guessReceipt fails a run that will never learn its message's id. If the session
// has taken a message, it is at work, and must serve no other run until it is idle.
func (r *runActor) guessReceipt(err error) {
	for _, n := range slices.Backward(r.early) {
		if ids := n.Event.Receipts(); n.SessionID == r.root && len(ids) > 0 {
			r.report(err, following)
			r.accept(accepted{messageID: ids[0]})
			return
		}
	}
	r.report(err, unknown)
}

func (r *runActor) take(n *wire.Notification) {
	switch {
	case r.over:
	case r.received:
		r.collect(n)
	case r.messageID == "":
		if r.early = append(r.early, *n); !r.fits(n) {
			r.guessReceipt(r.historyFull())
		}
	case n.SessionID == r.root && slices.Contains(n.Event.Receipts(), r.messageID):
		r.received = true
		r.deadline.stop()
		r.collect(n)
	}
}

func (r *runActor) collect(n *wire.Notification) {
	if !r.abandoned {
		if err := errors.Join(r.keep(n), r.read(n)); err != nil {
			r.report(err, following)
		}
	}
	if n.Method != wire.SessionEvent {
		if status := n.Status(); n.SessionID == r.root && status != "" {
			r.rootIdle = status == "idle"
		} else {
			r.crew.update(r.root, n, status)
		}
	}
	r.deadline.stop()
	if r.rootIdle {
		r.idle()
	}
}

// keep passes n to the caller, now and in the history.
func (r *runActor) keep(n *wire.Notification) error {
	if !r.prompt.NoHistory {
		if !r.fits(n) {
			return r.historyFull()
		}
		r.history = append(r.history, *n)
	}
	if r.live != nil {
		return r.live.Push(*n)
	}
	return nil
}

func (r *runActor) fits(n *wire.Notification) bool {
	r.kept += n.Size()
	return r.kept <= r.cfg.Limits.HistoryBytes
}

func (r *runActor) historyFull() error {
	return &messages.LimitError{Limit: "Limits.HistoryBytes", Max: r.cfg.Limits.HistoryBytes}
}

// read takes from an event what the result needs.
func (r *runActor) read(n *wire.Notification) error {
	if n.Method != wire.SessionEvent {
		return nil
	}
	fromRoot := n.SessionID == r.root
	switch n.Event.Type {
	case "":
		return &messages.ProtocolError{Reason: "an event is not an object with a type", Payload: n.Params}
	case wire.EventAssistantMessage:
		message, ok := n.Event.AssistantMessage()
		if fromRoot && !ok {
			return &messages.ProtocolError{Reason: "an assistant message has no array of typed blocks", Payload: n.Params}
		}
		if fromRoot {
			r.result.FinalResponse = message.Text
		}
		return r.spend(message.Usage)
	case wire.EventCompaction:
		usage, _ := n.Event.CompactionUsage()
		return r.spend(usage)
	case wire.EventTurnStart, wire.EventTurnEnd:
		if fromRoot {
			r.turn, _ = n.Event.TurnEnd()
		}
	}
	return nil
}

func (r *runActor) spend(usage wire.Usage) error {
	r.result.Usage = r.result.Usage.Plus(usage)
	if budget := r.prompt.TokenBudget; budget > 0 && r.result.Usage.Total() > budget {
		return &messages.LimitError{Limit: "TokenBudget", Max: budget}
	}
	return nil
}

// idle decides whether the root's idleness is the end. While a subagent is at
// work it is not: its outcome will wake the root again.
func (r *runActor) idle() {
	switch {
	case r.prompt.FirstIdle && !r.abandoned, r.crew.working() == 0:
		r.report(r.turnError(), settled)
	case r.crew.count[running] == 0:
		r.deadline.set(r.self, r.cfg.SubagentGrace, func() {
			err := r.turnError()
			if err == nil && r.crew.count[resting] > 0 { // one that never ran has no outcome to miss
				err = &messages.ProtocolError{Reason: "a subagent went idle and was never reported finished"}
			}
			r.report(err, settled)
		})
	}
}

func (r *runActor) turnError() error {
	switch r.turn.Kind {
	case "completed":
		return nil
	case "":
		r.turn.Kind, r.turn.Error.Message = "aborted", "the session went idle without ending its turn"
	}
	detail := r.turn.Error
	err := &messages.TurnError{Kind: r.turn.Kind, Code: detail.Code, Status: detail.Status, Message: detail.Message}
	if strings.Contains(detail.Message, "id collision") { // a stock runtime found an earlier process's log
		return fmt.Errorf("%w: %w", messages.ErrSessionLost, err)
	}
	return err
}

func (r *runActor) report(err error, e ending) {
	if r.over || r.abandoned && e == following {
		return
	}
	o := outcome{task: r.task, err: err, ending: e}
	if !r.abandoned {
		result := r.result
		result.SessionID, result.FinishReason = r.root, r.turn.Kind
		result.SetHistory(r.history)
		o.result, r.history = &result, nil
	}
	r.abandoned, r.over = true, e != following
	r.runtime.post(o)
}
