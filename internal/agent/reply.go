package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// codeStore ends a turn whose log could not be written.
const codeStore = "STORE"

var errOutOfRoom = &model.Error{Code: messages.CodeContextOverflow, Message: "the reply reached the end of the context window"}

// A modelID names a model at a server, with the context window that it is said to have.
type modelID struct {
	baseURL, name string
	window        int
}

// reply has the model reply to the history, which it first makes fit the context window.
func (t *turn) reply() error {
	if t.run.mustPause() {
		return errPaused
	}
	if t.run.steps.Add(1) > int64(t.run.agent.MaxSteps) {
		return t.run.agent.TooManySteps()
	}
	t.announceRequest()
	if err := t.summarizeIfLong(); err != nil {
		return err
	}
	for summarized := false; ; {
		err := t.askModel()
		switch failure, ok := errors.AsType[*model.Error](err); {
		case ok && t.mayBlameImages(failure):
			err = t.dropImages(failure)
		case ok && failure.Code == messages.CodeContextOverflow:
			err = t.makeRoom(failure, &summarized)
		case ok && failure.Code == messages.CodeContentFilter && failure.Status != 0: // without a status, it is the reply that was stopped
			t.withholdInput()
		default:
			return err
		}
		if err != nil {
			return err
		}
	}
}

// announceRequest starts a step.
func (t *turn) announceRequest() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.startStep()
	t.stepCalled = true
	t.announceModel()
}

// announceModel says which model the turn calls, if that has changed. The caller has mu.
func (t *turn) announceModel() {
	name, endpoint := t.target()
	if next := (modelID{endpoint.BaseURL, name, windowOf(endpoint)}); next != t.model {
		t.model, t.window = next, next.window
		config := requestConfig{Provider: wire.HostedProvider, Model: next.name, MaxTokens: t.role().request.MaxTokens, ContextWindow: t.window}
		t.emit("request/header", requestHeader{requestSettings{config}})
		t.emit("request/context", config)
	}
}

// askModel makes one model call, and adds its reply to the history.
func (t *turn) askModel() error {
	request := t.newRequest(t.shownMessages())
	request.ValueSchema = t.valueSchema()
	t.setToolChoice(request)
	deltas := deltaMerger{send: t.sendDelta, window: t.deltaWindow()}
	defer deltas.endAttempt() // after a panic, its timer would send text into a later turn
	var used wire.Usage       // by the latest attempt
	hooks := t.run.meter.Hooks()
	count := hooks.Usage
	hooks.Usage = func(usage wire.Usage, final bool) { used = usage; count(usage, final) }
	hooks.Delta = deltas.add
	hooks.Wait = func(wait model.Wait) {
		t.sendWait(wait, len(deltas.endAttempt()) > 0)
	}
	reply, err := t.call(request, hooks)
	partial := deltas.endAttempt()
	switch failure, _ := errors.AsType[*model.Error](err); {
	case err != nil && t.ctx.Err() != nil && len(partial) > 0 && !t.isPause(err):
		t.addReply(partial, replied{Usage: used, Interrupted: true})
		return err
	case failure != nil && len(partial) > 0 && (failure.Code == messages.CodeContextOverflow || t.mayBlameImages(failure)):
		t.sendWait(model.Wait{Failure: failure, Attempt: 1}, true) // the call is made again, on a shorter history
		return err
	case err != nil:
		return err
	}
	if reply.OutOfRoom {
		shortened, err := t.makeRoomForReply()
		if err != nil {
			return err
		}
		if shortened {
			t.sendWait(model.Wait{Failure: errOutOfRoom, Attempt: 1, Usage: reply.Usage}, len(partial) > 0)
			return t.askModel()
		}
	}
	if reply.Finish == model.FinishMaxTokens { // its last call may have been cut off, so none is run
		t.addReply(slices.DeleteFunc(reply.Content, isCall), replied{Usage: reply.Usage, CutOff: true})
		return nil
	}
	t.addReply(reply.Content, replied{Usage: reply.Usage})
	return t.run.meter.OverBudget()
}

func (t *turn) newRequest(history []model.Message) *model.Request {
	request := t.role().request
	request.Model, _ = t.target()
	request.Prefix = &t.prefix
	request.SessionID, request.Messages, request.Begun = t.id, history, t.run.meter.Spent().Total() > 0
	for i := range t.role().tools {
		if offered := &t.role().tools[i]; t.isOffered(offered) {
			request.Tools = append(request.Tools, offered.Tool)
		}
	}
	return &request
}

// setToolChoice forces a call only in the first reply to a prompt, so that the turn can end. An unnamed subagent is never forced.
func (t *turn) setToolChoice(request *model.Request) {
	isInherited := t.subagent != nil && t.subagent.role == t.subagent.parent.roleIn(t.run)
	switch choice := t.role().spec.ToolChoice; {
	case !messages.ForcesCall(choice):
		request.ToolChoice = choice
	case isInherited || t.history.repliedAt > t.task:
	default:
		request.ToolChoice = messages.ToolChoiceRequired
		if choice != messages.ToolChoiceRequired { // llama.cpp ignores a name in tool_choice, so the tool is offered alone
			request.Tools = slices.DeleteFunc(request.Tools, func(offered model.Tool) bool { return offered.Name != choice })
		}
	}
}

// call stores all that led to a model call, so that no crash can make it happen twice, and then makes it.
func (t *turn) call(request *model.Request, hooks model.Hooks) (*model.Reply, error) {
	if err := t.checkpoint(); err != nil {
		return nil, err
	}
	ctx, cancel := t.repeatableContext()
	defer cancel()
	if hook := t.run.spec().AroundModel; hook != nil {
		return t.callThrough(ctx, hook, request, hooks)
	}
	return t.callAny(ctx, request, hooks)
}

// callModel calls the turn's model, and notes the window that it turns out to have.
// maxWait, if set, shortens its endpoint's.
func (t *turn) callModel(ctx context.Context, request *model.Request, hooks model.Hooks, maxWait time.Duration) (*model.Reply, error) {
	var endpoint messages.Endpoint
	if request.Model, endpoint = t.target(); maxWait > 0 {
		endpoint.MaxWait = min(cmp.Or(endpoint.MaxWait, maxWait), maxWait)
	}
	reply, err := t.runtime.host.Client.Call(ctx, endpoint, request, hooks)
	if failure, ok := errors.AsType[*model.Error](err); ok && failure.ContextWindow > 0 {
		t.window = min(t.window, failure.ContextWindow)
	} else if err == nil {
		t.window, t.servedAs = min(t.window, reply.ContextWindow), reply.Model
	}
	return reply, err
}

// checkpoint waits until the events so far are stored. It returns an error if the turn must not go on.
func (t *turn) checkpoint() error {
	err := t.flush()
	if _, ok := errors.AsType[*messages.PanicError](err); ok {
		return err
	}
	if err != nil {
		return &model.Error{Code: codeStore, Message: "the turn was not stored: " + err.Error()}
	}
	return t.stopped()
}

// modelName returns the name of the model that has answered. A server with one model may take the default's name for its own.
func (t *turn) modelName() string {
	if t.model.name == host.DefaultModel {
		return cmp.Or(t.servedAs, t.model.name)
	}
	return t.model.name
}

func (t *turn) addReply(content []model.Block, data replied) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.nameCalls(content)
	data.position = t.position
	data.Message = newMessage(roleAssistant, source{Kind: "model", Provider: wire.HostedProvider, Model: t.modelName()}, content...)
	t.addAs(wire.EventAssistantMessage, data.Message, data)
	t.history.noteReply(&data)
}

func (t *turn) deltaWindow() time.Duration {
	switch {
	case t.run.attempt != nil:
		return storeEvery
	case t.run.Live != nil || t.runtime.conn.Subscribed():
		return watchedWindow
	}
	return unwatchedWindow
}

// stream emits an event about a reply that is under way. A submitted run stores it, since its observers read the log. The caller has mu.
func (t *turn) stream(eventType string, data any) {
	if event := t.emit(eventType, data); t.run.attempt != nil {
		t.store(event)
	}
}

func (t *turn) sendDelta(kind, text string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stream(wire.EventAssistantChunk, chunked{t.position, wire.Chunk{Type: kind + "-delta", Text: text}})
	t.send()
}

// sendWait says that a call waits. If a reply that was streamed has failed, it also retracts its deltas.
func (t *turn) sendWait(wait model.Wait, streamed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue(wait.Notification(t.id))
	if wait.Failure != nil && streamed {
		t.stream(wire.EventRetry, retried{t.position, wire.HostedProvider, wait.Attempt, wait.DelayMS, wait.Failure})
	}
	t.send()
}
