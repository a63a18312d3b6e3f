package dsh

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/wire"
)

// The plugin's requests for the tools that a run gets for its questions and its typed answer.
const (
	methodQuestion = "run/question"
	methodAnswer   = "run/answer"
)

// answerRetries is how often the model is asked again for a typed answer.
const answerRetries = 3

var questionTool = hostTool{
	Name: wire.QuestionTool, Method: methodQuestion,
	Description: "Asks the user, and waits for the answers. Use it when you cannot go on without a decision or a fact that only they have.",
	Parameters: json.RawMessage(`{"type": "object", "required": ["questions"], "properties": {"questions": {"type": "array", "items": {
		"type": "object", "required": ["id", "question"], "properties": {
			"id": {"type": "string", "description": "A name for the question, which its answer repeats."},
			"question": {"type": "string"},
			"header": {"type": "string", "description": "A title of a few words."},
			"multiSelect": {"type": "boolean", "description": "Whether several options may be chosen."},
			"options": {"type": "array", "items": {
				"type": "object", "required": ["label"], "properties": {"label": {"type": "string"}, "description": {"type": "string"}}}}}}}}}`),
}

func answerTool(schema json.RawMessage) hostTool {
	return hostTool{
		Name: wire.AnswerTool, Method: methodAnswer, Parameters: schema,
		Description: "Gives your final answer, and ends your turn. You must finish by calling it: a reply in text does not reach the user.",
	}
}

// Service implements [driver.Server].
func (r *Runtime) Service(sessionID, method string) driver.Service {
	r.mu.Lock()
	s := r.sessions[sessionID]
	r.mu.Unlock()
	if s == nil {
		return nil
	}
	switch t := s.turn.Load(); {
	case t != nil && method == methodQuestion:
		return t.askQuestions
	case t != nil && method == methodAnswer:
		return t.judgeAnswer
	}
	return nil
}

// askQuestions runs the question tool.
func (t *turn) askQuestions(ctx context.Context, in *driver.Incoming) (any, error) {
	var call wire.ToolRequest
	if err := wire.Decode(in.Params, &call); err != nil {
		return nil, err
	}
	var asked struct {
		SessionID string          `json:"sessionId"`
		Questions []wire.Question `json:"questions"`
	}
	valid := json.Unmarshal([]byte(call.Arguments), &asked) == nil && len(asked.Questions) > 0
	for _, q := range asked.Questions {
		valid = valid && q.ID != "" && q.Question != ""
	}
	if !valid {
		return nil, errors.New("invalid arguments: questions must list objects with an id and a question")
	}
	asked.SessionID = call.SessionID

	result, err := t.handle(ctx, wire.MethodQuestion, asked)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(result)
	var given struct {
		Answers []wire.Answer `json:"answers"`
	}
	if err != nil || wire.Decode(text, &given) != nil || given.Answers == nil {
		return nil, errors.New("the user gave no answer")
	}
	return string(text), nil
}

// A verdict is what the plugin is told of a typed answer.
type verdict struct {
	Accepted bool   `json:"accepted"`
	Reply    string `json:"reply"`             // for the model
	Failure  string `json:"failure,omitempty"` // set once the model is not to be asked again
}

var codeBlock = regexp.MustCompile("(?s)^```\\w*\n(.*)```$")

// judgeAnswer checks a call of the answer tool, or the last reply of a run that ended without one.
func (t *turn) judgeAnswer(ctx context.Context, in *driver.Incoming) (any, error) {
	var given struct {
		wire.ToolRequest
		Reply []struct{ Type, Text string } `json:"content"`
	}
	if err := json.Unmarshal(in.Params, &given); err != nil {
		return nil, err
	}
	if given.Name == "" {
		for _, block := range given.Reply {
			if block.Type == "text" {
				given.Arguments += block.Text
			}
		}
		given.Arguments = strings.TrimSpace(codeBlock.ReplaceAllString(strings.TrimSpace(given.Arguments), "$1"))
	}
	_, err := t.handle(ctx, wire.MethodCallerAnswer, given.ToolRequest)
	if err == nil || ctx.Err() != nil {
		return verdict{Accepted: true, Reply: "accepted"}, err
	}
	v, fault := verdict{Reply: err.Error()}, err.Error()
	if given.Name == "" {
		v.Reply, fault = "You have not given your answer. Call "+wire.AnswerTool+" with it now.", "the model did not call "+wire.AnswerTool
	}
	if t.badAnswers.Add(1) > answerRetries {
		v.Failure = fault
	}
	return v, nil
}

// handle calls the run's handler for a method, or else the Config's.
func (t *turn) handle(ctx context.Context, method string, params any) (any, error) {
	handler := t.run.Handlers[method]
	if handler == nil {
		handler = t.session.runtime.Host.Handler(method)
	}
	if handler == nil {
		return nil, errors.New("the run has no handler for " + method)
	}
	encoded, err := json.Marshal(params)
	if err != nil {
		return nil, err
	}
	if deadline, ok := t.run.Context.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	return handler(ctx, method, encoded)
}
