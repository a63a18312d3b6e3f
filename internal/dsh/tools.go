package dsh

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox/files"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// The plugin's requests.
const (
	methodQuestion = "run/question"
	methodAnswer   = "run/answer"
	methodReplace  = "file/replace"
	methodPrepare  = "tool/prepare"
)

// Service implements [driver.Server].
func (r *Runtime) Service(sessionID, method string) messages.Handler {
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
	case t != nil && method == methodReplace:
		return t.replaceFile
	case t != nil && method == methodPrepare:
		return t.prepareTool
	}
	return nil
}

// prepareTool comes before each of dsh's tools that can write. Nothing reports the
// end of one, so its changes in .git are undone before the next, and after the run.
func (t *turn) prepareTool(ctx context.Context, _ string, params json.RawMessage) (any, error) {
	var call wire.ToolRequest
	if err := wire.Decode(params, &call); err != nil {
		return nil, err
	}
	end, err := t.box.BeginWrite()
	if err != nil {
		return nil, err
	}
	end()
	t.prepared.Store(true)
	var arguments struct {
		Command string `json:"command"`
	}
	_ = json.Unmarshal([]byte(call.Arguments), &arguments) // dsh itself refuses bad ones
	return nil, t.box.FillCaches(ctx, arguments.Command)
}

// replaceFile puts the copy that one of dsh's file tools has changed in the file's place. No symlink can redirect that.
func (t *turn) replaceFile(ctx context.Context, _ string, params json.RawMessage) (any, error) {
	var file struct {
		Path string `json:"path"`
		Copy string `json:"copy"`
	}
	if err := wire.Decode(params, &file); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(filepath.Join(t.output, filepath.Base(file.Copy)))
	if err != nil {
		return nil, err
	}
	return nil, files.New(files.Access{Paths: t.box.Paths}).Put(ctx, file.Path, string(content))
}

// askQuestions runs the question tool.
func (t *turn) askQuestions(ctx context.Context, _ string, params json.RawMessage) (any, error) {
	var call wire.ToolRequest
	if err := wire.Decode(params, &call); err != nil {
		return nil, err
	}
	asked, err := host.ParseQuestions(call.SessionID, call.CallID, call.Arguments)
	if err != nil {
		return nil, err
	}
	result, err := t.handle(ctx, wire.MethodQuestion, asked)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(result)
	var given struct {
		Answers []wire.Answer `json:"answers"`
	}
	if err != nil || wire.Decode(text, &given) != nil || given.Answers == nil {
		return nil, host.ErrNoAnswer
	}
	return string(text), nil
}

// A verdict is what the plugin is told of a typed answer.
type verdict struct {
	Accepted bool   `json:"accepted"`
	Reply    string `json:"reply"`             // for the model
	Failure  string `json:"failure,omitempty"` // set once the model is not to be asked again
}

// judgeAnswer checks a call of the answer tool, or the last reply of a run that ended without one.
func (t *turn) judgeAnswer(ctx context.Context, _ string, params json.RawMessage) (any, error) {
	var given struct {
		wire.ToolRequest
		Reply []struct{ Type, Text string } `json:"content"`
	}
	if err := json.Unmarshal(params, &given); err != nil {
		return nil, err
	}
	if given.Name == "" {
		for _, block := range given.Reply {
			if block.Type == "text" {
				given.Arguments += block.Text
			}
		}
		given.Arguments = host.AnswerIn(given.Arguments)
	}
	_, err := t.handle(ctx, wire.MethodCallerAnswer, given.ToolRequest)
	if err == nil || ctx.Err() != nil {
		return verdict{Accepted: true, Reply: "accepted"}, err
	}
	v, fault := verdict{Reply: err.Error()}, err.Error()
	if given.Name == "" {
		v.Reply, fault = host.AnswerReminder, host.ErrAnswerMissing.Error()
	}
	if t.badAnswers.Add(1) > host.AnswerRetries {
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
