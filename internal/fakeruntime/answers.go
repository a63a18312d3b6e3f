package fakeruntime

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

const answerRetries = 3

// answerProgress is how far the root has come with a prompt's typed answer.
type answerProgress struct {
	given     bool
	faults    int
	lastFault string
}

func (p *answerProgress) fault(why string) { p.faults, p.lastFault = p.faults+1, why }

// err returns the turn's failure, once the model has had all its tries.
func (p *answerProgress) err() error {
	if p.faults > answerRetries {
		return &model.Error{Code: "INVALID_ANSWER", Message: p.lastFault}
	}
	return nil
}

func (s *session) owesAnswer() bool  { return s.parent == nil && s.settings.Answer != nil }
func (s *session) hasAnswered() bool { return s.owesAnswer() && s.answer.given }

func answerTool(parameters json.RawMessage) tool {
	return tool{run: (*session).submitAnswer, Tool: model.Tool{
		Name: wire.AnswerTool, Description: "Gives your final answer, and ends your turn.", Parameters: parameters,
	}}
}

func (s *session) submitAnswer(request wire.ToolRequest) (output string, err error) {
	err = s.call(s.ctx, wire.MethodCallerAnswer, request, &output)
	if s.answer.given = err == nil; err != nil {
		s.answer.fault(err.Error())
	}
	return output, err
}

func (s *session) checkAnswerBeforeStep(input []message) error {
	if !s.owesAnswer() {
		return nil
	}
	if len(input) > 0 { // the answer must take steering and subagents' outcomes into account
		s.answer.given = false
	}
	return s.answer.err()
}

var codeBlock = regexp.MustCompile("(?s)^```\\w*\n(.*)```$")

// requireAnswer is called as a turn is about to end. If the answer is missing, it asks the model for it.
func (s *session) requireAnswer() error {
	if !s.owesAnswer() || s.answer.given || s.waitsForSubagents() {
		return nil
	}
	// Models often write the value as their reply, in a code block or not.
	value := strings.TrimSpace(codeBlock.ReplaceAllString(strings.TrimSpace(s.said), "$1"))
	err := s.call(s.ctx, wire.MethodCallerAnswer, wire.ToolRequest{SessionID: s.id, Arguments: value}, new(any))
	if s.answer.given = err == nil; s.answer.given || s.ctx.Err() != nil {
		return s.ctx.Err()
	}
	s.answer.fault("the model did not call " + wire.AnswerTool)
	if err := s.answer.err(); err != nil {
		return err
	}
	reminder := textBlock("You have not given your answer. Call " + wire.AnswerTool + " with it now.")
	s.deliver(&s.nextStep, userMessage(object{"kind": "plugin", "plugin": "troupe"}, reminder))
	return nil
}
