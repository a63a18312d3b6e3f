package submitted

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Step is one stored event of a run. The same log always gives the same steps.
type Step struct {
	Seq          int64 // from 1
	Notification wire.Notification
	// Result is set, and the step is the last for now, if the run has ended here or is suspended here.
	Result *messages.Result
}

// Steps yields all of a run's steps as they are stored. It ends with an error, or with
// a step that has a Result. A suspension at or before the step after does not end it.
func (h *Host) Steps(ctx context.Context, sessionID, runID string, after int64) iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		f := &follower{root: sessionID, runID: runID}
		v := h.view(sessionID)
		defer h.release(v)
		if run := v.runs.Get(runID); run != nil && (run.Started || run.Outcome != nil) {
			v.cursor = sessionlog.Cursor{} // it has passed some of the steps
		}
		v.follower = f
		err := h.await(ctx, v, everyPoll, func() (done bool, err error) {
			run, err := v.run(runID)
			if err != nil {
				return true, err
			}
			steps := f.steps
			if f.steps = nil; len(steps) == 0 && run.Outcome != nil { // an end is always a step
				return true, fmt.Errorf("%w: %q was deleted with %s, and its id used again", messages.ErrUnknownRun, runID, sessionID)
			}
			for i, step := range steps {
				if done = i == len(steps)-1 && (run.Outcome != nil || step.Seq > after && v.isSuspended(run)); done {
					step.Result, err = run.Result(sessionID)
				}
				if !yield(step, err) {
					return true, nil
				}
			}
			return done, nil
		})
		if err != nil {
			yield(Step{}, err)
		}
	}
}

// A follower collects the steps of one run as its log is read. A nil one collects nothing.
type follower struct {
	root, runID string

	session string // whose lines are being read
	seq     int64  // of the last step that was read
	highest int64  // the same, before the log was read again from its start
	steps   []Step // that have not been taken
}

func (f *follower) restart() {
	if f != nil {
		f.seq = 0
	}
}

func (f *follower) wantsEvents(runs *Runs) bool {
	return f != nil && runs.Current() != nil && runs.Current().ID == f.runID
}

func (f *follower) addEvent(line *sessionlog.Line) {
	switch event := line.Event(); line.Type {
	case sessionlog.HeaderType:
		f.session = line.ID
	case wire.EventToolCall: // stored only for a call that starts, and again if it is repeated
	case wire.EventAssistantMessage:
		f.add(event)
		f.addCalls(event)
	default:
		f.add(event)
	}
}

// addCalls adds an event for each call in a reply.
func (f *follower) addCalls(reply wire.Event) {
	replies, _ := sessionlog.Messages([]wire.Event{reply})
	for _, message := range replies {
		for _, call := range message.ToolCalls {
			data, _ := json.Marshal(call) // it holds only strings
			f.add(wire.Event{Type: wire.EventToolCall, Data: data, Raw: fmt.Appendf(nil, `{"type":%q,"data":%s}`, wire.EventToolCall, data)})
		}
	}
}

func (f *follower) addRecord(line *sessionlog.Line, record Record, runs *Runs) {
	if f == nil || record.Run != f.runID {
		return
	}
	// A record is among the root's lines. Its header may have been skipped.
	f.session = f.root
	if run := runs.Get(f.runID); run.Outcome != nil || record.Type == Paused && len(run.asks) > 0 {
		f.add(line.Event())
	}
}

func (f *follower) add(event wire.Event) {
	if f.seq++; f.seq <= f.highest {
		return
	}
	f.highest = f.seq
	params := fmt.Appendf(nil, `{"sessionId":%q,"event":%s}`, f.session, []byte(event.Raw)) // an id is printable ASCII
	f.steps = append(f.steps, Step{Seq: f.seq, Notification: wire.Notification{Method: wire.SessionEvent, SessionID: f.session, Params: params, Event: event}})
}
