package agent

import (
	"errors"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/wire"
)

// approve returns nil only if the handler allows the call.
func (t *turn) approve(call model.Block) error {
	approval := wire.Approval{SessionID: t.id, ToolName: call.Name, CallID: call.ID, Arguments: call.Arguments}
	if askPerson[struct {
		Outcome string `json:"outcome"`
	}](t, wire.MethodApproval, approval).Outcome != "allowed-once" {
		return errors.New("the user did not approve this call")
	}
	return nil
}

// ask runs [host.QuestionTool].
func (t *turn) ask(call model.Block) (string, error) {
	asked, err := host.ParseQuestions(t.id, call.Arguments)
	if err != nil {
		return "", err
	}
	answered := askPerson[struct {
		Answers []wire.Answer `json:"answers"`
	}](t, wire.MethodQuestion, asked)
	if len(answered.Answers) == 0 {
		return "", host.ErrNoAnswer
	}
	var text encoded
	text.add(answered)
	return builtin.Clip(string(text)), nil
}

// askPerson returns a handler's answer. That is zero, which means no, if the handler fails or panics, or the turn is stopped first.
func askPerson[Answer any](t *turn, method string, params any) (none Answer) {
	var answer Answer
	done := make(chan outcome, 1)
	go deliver(done, func() (string, error) { return "", t.request(method, params, &answer) })
	select {
	case result := <-done:
		if result.err == nil {
			return answer
		}
	case <-t.ctx.Done():
	}
	return none
}
