package agent

import (
	"encoding/json"
	"sync/atomic"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An answerState says how far the root has come with a run's typed answer, which the run's caller checks.
type answerState struct {
	given  atomic.Bool // a submitted run stores it from any goroutine
	faults int
}

func (t *turn) hasAnswered() bool { return t.subagent == nil && t.run.answer.given.Load() }

// owesAnswer reports whether the turn may not end yet. A subagent's outcome would give it another chance.
func (t *turn) owesAnswer() bool {
	if t.subagent != nil || t.run.Answer == nil || t.run.answer.given.Load() || t.run.isReleased() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.run.waitsForSubagents() && len(t.notices) == 0
}

// valueSchema returns the schema that the server is to hold the reply's text to, or nil if the answer needs its tool.
// That is so beside other tools, and once a value has failed, since a server may ignore the schema.
func (t *turn) valueSchema() json.RawMessage {
	if len(t.role().tools) > 1 || t.subagent != nil || t.run.answer.faults > 0 {
		return nil
	}
	return t.run.ValueSchema
}

// runAnswer runs [wire.AnswerTool].
func (t *turn) runAnswer(call pendingCall) (output string, err error) {
	err = t.request(wire.MethodCallerAnswer, wire.ToolRequest{SessionID: t.id, Name: call.Name, Arguments: call.Arguments}, &output)
	return output, err
}

// countAnswer takes the fault of an answer, or nil. It returns an error once the model has had all its tries.
func (t *turn) countAnswer(fault error) error {
	state := &t.run.answer
	if state.given.Store(fault == nil); fault == nil {
		return nil
	}
	if state.faults++; state.faults > host.AnswerRetries {
		return &model.Error{Code: messages.CodeInvalidAnswer, Message: fault.Error()}
	}
	return nil
}

// askForAnswer reminds the model, unless its reply is the value.
func (t *turn) askForAnswer() error {
	text := host.AnswerIn(t.history.lastReply())
	_, fault := t.runAnswer(pendingCall{Block: model.Block{Arguments: text}})
	if err := t.stopped(); err != nil {
		return err
	}
	if fault != nil {
		fault = host.ErrAnswerMissing
	}
	if err := t.countAnswer(fault); err != nil || fault == nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notice(ownMessage("answer", host.AnswerReminder))
	return nil
}
