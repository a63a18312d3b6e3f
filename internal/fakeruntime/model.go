package fakeruntime

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// A modelItem is a delta of a reply, or says that the call is waiting.
type modelItem struct {
	Kind string      `json:"kind"`
	Text string      `json:"text"`
	Wait *model.Wait `json:"wait"`
}

// callModel has the host make the step's model call, and adds the reply to the history.
func (s *session) callModel() (*model.Reply, error) {
	if err := s.flush(); err != nil { // first, so that no crash can make a call happen twice
		return nil, err
	}
	request := struct {
		model.Request
		Dir string `json:"cwd"`
	}{s.modelRequest(), s.dir}
	var result struct {
		Reply   *model.Reply `json:"reply"`
		Failure *model.Error `json:"failure"`
	}
	d := draft{session: s}
	err := stream(s.ctx, s.server, wire.MethodModel, request, &result, d.add)
	switch {
	case result.Reply != nil:
		d.finish(result.Reply)
		s.addReply(request.Model, result.Reply.Content, object{"usage": result.Reply.Usage})
		return result.Reply, nil
	case result.Failure != nil:
		d.fail(result.Failure)
		return nil, result.Failure
	case err != nil && !errors.Is(err, context.Canceled):
		return nil, err
	}
	// A result with neither means that the run was cancelled, and that session/cancel is on its way.
	if len(d.blocks) > 0 {
		s.addReply(request.Model, d.blocks, object{"interrupted": true})
	}
	return nil, context.Canceled
}

func (s *session) modelRequest() model.Request {
	request := model.Request{SessionID: s.id, Model: s.defaults.Model, MaxTokens: s.defaults.MaxTokens, Messages: s.history}
	sections := []string{"You are a coding agent."}
	if agent := s.settings.Agent; agent != nil {
		request.Model, request.MaxTokens, sections[0] = agent.Model, agent.MaxTokens, agent.Instructions
	}
	tools := s.offeredTools()
	for _, t := range tools {
		request.Tools = append(request.Tools, t.Tool)
	}
	if slices.ContainsFunc(tools, func(t tool) bool { return t.inWorkspace }) {
		sections = append(sections, "Your working directory is "+s.dir+".")
	}
	request.System = strings.Join(slices.DeleteFunc(sections, func(text string) bool { return text == "" }), "\n\n")
	return request
}

func (s *session) addReply(modelName string, content []model.Block, data object) {
	// The provider tells the host that it has counted the call's tokens itself.
	m := newMessage("assistant", object{"kind": "model", "provider": wire.HostedProvider, "model": modelName}, content)
	s.said, data["message"] = textOf(content), m
	s.remember(m, wire.EventAssistantMessage, s.inStep(data))
}
