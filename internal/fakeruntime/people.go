package fakeruntime

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

func (s *session) approve(call model.Block) error {
	var result struct {
		Outcome string `json:"outcome"`
	}
	approval := wire.Approval{SessionID: s.id, ToolName: call.Name, CallID: call.ID, Arguments: call.Arguments}
	err := s.call(s.ctx, wire.MethodApproval, approval, &result)
	if err == nil && result.Outcome != "allowed-once" {
		err = errors.New("the user did not approve this call")
	}
	return err
}

func questionTool() tool {
	return tool{run: (*session).ask, Tool: model.Tool{
		Name:        wire.QuestionTool,
		Description: "Asks the user, and waits for the answers.",
		Parameters: json.RawMessage(`{"type": "object", "required": ["questions"], "properties": {"questions": {"type": "array", "items": {
			"type": "object", "required": ["id", "question"], "properties": {
				"id": {"type": "string"}, "question": {"type": "string"}, "header": {"type": "string"}, "multi_select": {"type": "boolean"},
				"options": {"type": "array", "items": {
					"type": "object", "required": ["label"], "properties": {"label": {"type": "string"}, "description": {"type": "string"}}}}}}}}}`),
	}}
}

func (s *session) ask(request wire.ToolRequest) (string, error) {
	var asked struct {
		Questions []object `json:"questions"`
	}
	incomplete := func(q object) bool {
		_, hasID := q["id"].(string)
		_, hasText := q["question"].(string)
		return !hasID || !hasText
	}
	if wire.Decode([]byte(request.Arguments), &asked) != nil || len(asked.Questions) == 0 || slices.ContainsFunc(asked.Questions, incomplete) {
		return "", errors.New("invalid arguments: questions must list objects with an id and a question")
	}
	for _, q := range asked.Questions {
		q["multiSelect"] = q["multi_select"] == true
		delete(q, "multi_select")
	}

	var result struct {
		Answers []json.RawMessage `json:"answers"`
	}
	if err := s.call(s.ctx, wire.MethodQuestion, object{"sessionId": s.id, "questions": asked.Questions}, &result); err != nil {
		return "", err
	} else if result.Answers == nil {
		return "", errors.New("the user gave no answer")
	}
	output, err := json.Marshal(result)
	return string(output), err
}
