package fakeruntime

import (
	"context"
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// The kinds of a turn's end.
const (
	completed = "completed"
	maxTokens = "max-tokens"
	aborted   = "aborted"
	failed    = "error"
)

// work runs turns until the inboxes are empty, or the conversation is cancelled.
func (s *session) work() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ctx.Err() == nil && len(s.nextTurn.messages)+len(s.nextStep.messages) > 0 {
		s.turns, s.steps = s.turns+1, 0
		s.event(wire.EventTurnStart, object{"turn": s.turns})
		end := turnEnd(s.turn())
		if end.Kind == failed { // a turn of their own would hide the failure, so the messages only join the history
			s.addInput(s.takeAll(&s.nextStep))
		}
		s.endTurn(end)
	}
	if s.ctx.Err() != nil {
		s.takeAll(&s.nextTurn)
		s.addInput(slices.DeleteFunc(s.takeAll(&s.nextStep), func(m message) bool { return m.Source["kind"] != "user" }))
		s.end = wire.TurnEnd{Kind: aborted}
	}
	s.setRunning(false)
	s.finishIfDone()
	_ = s.flush() // no run waits for a subagent that outlives its own; the next flush reports a failure
}

// turn takes steps until the model has finished, and has seen every message for this turn.
// After a reply that reached the cap, those messages get a turn of their own.
func (s *session) turn() (kind string, err error) {
	for input := s.take(&s.nextTurn, 1); ; input = nil {
		input = append(input, s.takeAll(&s.nextStep)...)
		if err := s.checkAnswerBeforeStep(input); err != nil {
			return "", err
		}
		finish, err := s.step(input)
		if err != nil {
			return "", err
		}
		if finish != model.FinishToolCalls && len(s.nextStep.messages) == 0 {
			err = s.requireAnswer()
		}
		switch {
		case err != nil:
			return "", err
		case finish == model.FinishMaxTokens:
			return maxTokens, nil
		case finish != model.FinishToolCalls && len(s.nextStep.messages) == 0:
			return completed, nil
		}
	}
}

// step makes one model call, and runs the tools that it asks for. It returns
// [model.FinishToolCalls] if the model must now see their results.
func (s *session) step(input []message) (finish string, err error) {
	s.steps++
	s.stepEvent("step/start", object{})
	defer s.stepEvent("step/end", object{})
	s.addInput(input)
	reply, err := s.callModel()
	if err != nil {
		return "", err
	} else if reply.Finish == model.FinishMaxTokens {
		return reply.Finish, nil
	}
	finish = model.FinishStop
	for _, block := range reply.Content {
		if block.Type == model.BlockToolCall {
			s.callTool(block)
			finish = model.FinishToolCalls
		}
	}
	if s.hasAnswered() {
		finish = model.FinishStop
	}
	return finish, s.ctx.Err()
}

func (s *session) addInput(input []message) {
	for _, m := range input {
		s.remember(m, eventUserMessage, m)
	}
}

func (s *session) endTurn(end wire.TurnEnd) {
	s.end = end
	s.event(wire.EventTurnEnd, object{"turn": s.turns, "reason": end})
}

func turnEnd(kind string, err error) wire.TurnEnd {
	end := wire.TurnEnd{Kind: failed}
	switch failure, known := errors.AsType[*model.Error](err); {
	case err == nil:
		end.Kind = kind
	case errors.Is(err, context.Canceled):
		end.Kind = aborted
	case known:
		end.Error.Code, end.Error.Status, end.Error.Message = failure.Code, failure.Status, failure.Message
	default:
		end.Error.Code, end.Error.Message = "UNKNOWN", err.Error()
	}
	return end
}
