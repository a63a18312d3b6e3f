package agent

import (
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/submitted"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// approve returns why a call may not run, or nil. An error means that the turn must stop.
func (t *turn) approve(call model.Block) (refusal, err error) {
	subject := submitted.Subject{CallID: call.ID}
	if call.Name == wire.AnswerTool || t.run.handler(wire.MethodApproval) == nil && !t.wasAsked(subject) {
		return nil, nil
	}
	approval := &wire.Approval{SessionID: t.id, ToolName: call.Name, CallID: call.ID, Arguments: call.Arguments}
	switch decision, err := t.consult(submitted.Ask{Subject: subject, Approval: approval}); {
	case err != nil || decision.Allow:
		return nil, err
	case decision.Reason != "":
		return errors.New("the user did not approve this call, and said: " + decision.Reason), nil
	}
	return errors.New("the user did not approve this call"), nil
}

// askAhead has the reply's other calls approved too, so that a person can decide on all at once.
func (t *turn) askAhead() {
	for _, call := range t.history.calls {
		if !call.started && t.findTool(call.Name) != nil && !t.run.mustPause() {
			_, _ = t.approve(call.Block) // the outcome is in the log
		}
	}
}

// ask runs [host.QuestionTool].
func (t *turn) ask(call pendingCall) (string, error) {
	questions, err := host.ParseQuestions(t.id, call.ID, call.Arguments)
	if err != nil {
		return "", err
	}
	decision, err := t.consult(submitted.Ask{Subject: submitted.Subject{CallID: call.ID, IsQuestion: true}, Questions: &questions})
	switch {
	case t.isPause(err):
		return "", errPaused
	case err != nil || len(decision.Answers) == 0:
		return "", host.ErrNoAnswer
	}
	var text encoded
	text.add(map[string]any{"answers": decision.Answers})
	return builtin.Clip(string(text)), nil
}

// consult returns what a handler decides, or what a person has. A submitted run pauses until there is a decision.
func (t *turn) consult(ask submitted.Ask) (*submitted.Decision, error) {
	if decision, err := t.recall(ask, false); decision != nil || err != nil {
		return decision, err
	}
	if err := t.checkpoint(); err != nil {
		return nil, err
	}
	decision, err := t.callHandler(ask)
	switch {
	case errors.Is(err, messages.ErrSuspend):
		return t.recall(ask, true)
	case err != nil:
		return nil, err
	case t.run.attempt != nil:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.recordRun(submitted.Record{Type: submitted.Decided, Run: t.run.attempt.Job.ID, Decision: decision})
		return t.run.attempt.stored.Decision(ask.Subject), nil // a person may have been first
	}
	return decision, nil
}

func (t *turn) wasAsked(subject submitted.Subject) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.run.attempt != nil && t.run.attempt.stored.WasAsked(subject)
}

// recall returns the decision that a submitted run has stored, or errPaused if it is left to
// a person. If it returns neither, the handler is to be asked, and from now on a person may decide.
func (t *turn) recall(ask submitted.Ask, suspend bool) (*submitted.Decision, error) {
	at := t.run.attempt
	if at == nil {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch decision := at.stored.Decision(ask.Subject); {
	case decision != nil:
		return decision, nil
	case slices.ContainsFunc(at.asks, func(other submitted.Ask) bool { return other.Subject == ask.Subject }):
		return nil, errPaused
	case suspend || at.stored.WasSuspendedFor(ask.Subject):
		at.asks = append(at.asks, ask)
		return nil, errPaused
	}
	t.recordRun(submitted.Record{Type: submitted.Asked, Run: at.Job.ID, Decision: &submitted.Decision{Subject: ask.Subject}})
	return nil, nil
}

// callHandler returns a handler's decision, which is no if it fails or panics. Only a submitted run's can suspend.
func (t *turn) callHandler(ask submitted.Ask) (*submitted.Decision, error) {
	method, params := wire.MethodApproval, any(ask.Approval)
	if ask.IsQuestion {
		method, params = wire.MethodQuestion, ask.Questions
	}
	var response struct {
		Outcome string        `json:"outcome"`
		Answers []wire.Answer `json:"answers"`
	}
	done := make(chan outcome, 1)
	go deliver(done, func() outcome { return outcome{err: t.request(method, params, &response)} })
	ctx, cancel := t.repeatableContext()
	defer cancel()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-done:
		switch err := t.stopped(); {
		case err != nil:
			return nil, err
		case result.err == nil:
			return &submitted.Decision{Subject: ask.Subject, Allow: response.Outcome == "allowed-once", Answers: response.Answers}, nil
		case t.run.attempt != nil && errors.Is(result.err, messages.ErrSuspend):
			return nil, messages.ErrSuspend
		}
		return &submitted.Decision{Subject: ask.Subject}, nil
	}
}
