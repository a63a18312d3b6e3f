package actors

import (
	"context"
	"encoding/json"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// denials holds the results that mean no. For these methods, any failure of the handler is sent as one.
var denials = map[string]any{
	wire.MethodApproval: map[string]string{"outcome": "rejected"},
	wire.MethodQuestion: map[string]bool{"cancelled": true},
}

func approvalHandler(onApproval func(context.Context, wire.Approval) (bool, error)) messages.Handler {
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

func questionHandler(onQuestion func(context.Context, string, []wire.Question) ([]wire.Answer, error)) messages.Handler {
	return func(ctx context.Context, _ string, params json.RawMessage) (any, error) {
		var asked struct {
			SessionID string          `json:"sessionId"`
			Questions []wire.Question `json:"questions"`
		}
		if err := wire.Decode(params, &asked); err != nil {
			return nil, err
		}
		answers, err := onQuestion(ctx, asked.SessionID, asked.Questions)
		if err != nil || len(answers) == 0 {
			return denials[wire.MethodQuestion], err
		}
		listed := make([]wire.Answer, len(answers))
		for i, answer := range answers {
			answer.Selected = append([]string{}, answer.Selected...) // the runtime wants an array, not null
			listed[i] = answer
		}
		return map[string]any{"answers": listed}, nil
	}
}

// questionKey returns the id that a question and its withdrawal share, or "".
func questionKey(params json.RawMessage) string {
	var fields struct {
		RequestID string `json:"requestId"`
	}
	_ = wire.Decode(params, &fields) // a question without one cannot be withdrawn
	return fields.RequestID
}
