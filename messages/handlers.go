package messages

import (
	"context"
	"encoding/json"

	"github.com/troupe/troupe/wire"
)

// Denial returns the result that means no, or nil. For a method that has one, any failure of the handler is sent as that.
func Denial(method string) any { return denials[method] }

var denials = map[string]any{
	wire.MethodApproval: map[string]string{"outcome": "rejected"},
	wire.MethodQuestion: map[string]bool{"cancelled": true},
}

// ApprovalHandler returns the handler for [wire.MethodApproval].
func ApprovalHandler(onApproval func(context.Context, wire.Approval) (bool, error)) Handler {
	return func(ctx context.Context, _ string, params json.RawMessage) (any, error) {
		var approval wire.Approval
		if err := wire.Decode(params, &approval); err != nil {
			return nil, err
		}
		if allowed, err := onApproval(ctx, approval); err != nil || !allowed || ctx.Err() != nil {
			return denials[wire.MethodApproval], err
		}
		return map[string]string{"outcome": "allowed-once"}, nil
	}
}

// QuestionHandler returns the handler for [wire.MethodQuestion].
func QuestionHandler(onQuestion func(context.Context, string, []wire.Question) ([]wire.Answer, error)) Handler {
	return func(ctx context.Context, _ string, params json.RawMessage) (any, error) {
		var asked Questions
		if err := wire.Decode(params, &asked); err != nil {
			return nil, err
		}
		answers, err := onQuestion(ctx, asked.SessionID, asked.Questions)
		if err != nil || len(answers) == 0 {
			return denials[wire.MethodQuestion], err
		}
		return map[string]any{"answers": ListAnswers(answers)}, nil
	}
}

// ListAnswers returns a copy of answers in which nothing is null, since a runtime wants arrays.
func ListAnswers(answers []wire.Answer) (listed []wire.Answer) {
	for _, answer := range answers {
		answer.Selected = append([]string{}, answer.Selected...)
		listed = append(listed, answer)
	}
	return listed
}
