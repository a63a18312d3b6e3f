package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/model"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/wire"
)

// The bounds on a run's subagents.
const (
	maxDepth           = 3
	maxSubagentsAtOnce = 100
	maxSubagents       = 1000
)

var subagentTool = model.Tool{
	Name: "subagent",
	Description: "Gives a task to a subagent, which has your instructions and tools but sees none of this conversation. " +
		"By default it works in the background: go on with other work or end your reply, and its outcome will come to you as a message.",
	Parameters: json.RawMessage(`{"type":"object","required":["prompt"],"properties":{
		"description":{"type":"string","description":"A few words for the user on what it does."},
		"prompt":{"type":"string","description":"The whole task, with all that it needs to know."},
		"run_in_background":{"type":"boolean","description":"Set it to false to wait, and get the outcome as this call's result."}}}`),
}

// A subagent links an agent to the one that started it. It works under that one's run, even after the run has ended.
type subagent struct {
	parent *agent
	run    *run
	role   *role
	depth  int
	ctx    context.Context
	cancel context.CancelFunc
	// awaited gets its outcome if its parent's call waits for that. Otherwise it is nil.
	awaited chan outcome
}

// A task is what a call gives a subagent.
type task struct {
	Description string `json:"description"`
	Prompt      string `json:"prompt"`
	Background  bool   `json:"run_in_background"`
}

// delegate runs [subagentTool].
func (t *turn) delegate(call pendingCall) outcome {
	given := task{Background: true}
	if err := builtin.Decode(call.Arguments, nil, &given); err != nil {
		return outcome{err: err}
	}
	return t.assign(call, t.role(), given)
}

// delegate runs the tool of a named subagent.
func (named *role) delegate(t *turn, call pendingCall) outcome {
	var given task
	if err := builtin.Decode(call.Arguments, nil, &given); err != nil {
		return outcome{err: err}
	}
	return t.assign(call, named, task{Description: call.Name, Prompt: given.Prompt})
}

// assign gives a task to a subagent in a role, and waits for it unless it is for the background.
func (t *turn) assign(call pendingCall, as *role, given task) outcome {
	if strings.TrimSpace(given.Prompt) == "" {
		return outcome{err: errors.New("invalid arguments: prompt is empty")}
	}
	var awaited chan outcome
	if !given.Background {
		awaited = make(chan outcome, 1)
	}
	child, err := t.spawn(call, as, given, awaited)
	switch {
	case err != nil:
		return outcome{err: err}
	case awaited == nil:
		return outcome{text: "started subagent " + child.id}
	}
	defer context.AfterFunc(t.ctx, child.subagent.cancel)() // AroundTool may end the call before the turn
	return <-awaited
}

// spawn starts the subagent of a call, or finds the one that an earlier attempt has started for it.
func (t *turn) spawn(call pendingCall, as *role, given task, awaited chan outcome) (*agent, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := "subagent-" + call.key
	child := t.findRestored(id)
	switch {
	case t.ctx.Err() != nil:
		return nil, t.ctx.Err()
	case child != nil && awaited != nil:
		t.adopt(t.run, child, as, awaited)
		t.run.resume(child)
	case child != nil: // it was resumed with its parent
	case t.subagent != nil && t.subagent.depth >= maxDepth:
		return nil, fmt.Errorf("subagents nest at most %d deep, so do this yourself", maxDepth)
	case t.run.subagents >= maxSubagentsAtOnce:
		return nil, fmt.Errorf("a run has at most %d subagents at once, so wait for some to finish", maxSubagentsAtOnce)
	case t.run.subagentsStarted >= maxSubagents:
		return nil, fmt.Errorf("a run starts at most %d subagents, so do this yourself", maxSubagents)
	default:
		t.run.subagentsStarted++
		child = &agent{conversation: t.conversation, id: id}
		t.adopt(t.run, child, as, awaited)
		child.emit("subagent/descriptor", struct {
			Label string `json:"label"`
		}{given.Description})
		child.prompt(userMessage(textBlock(given.Prompt)))
	}
	if awaited == nil {
		if t.startedBy == nil {
			t.startedBy = map[string]string{}
		}
		t.startedBy[call.ID] = id
	}
	return child, nil
}

// adopt makes child a subagent of a, under a run. The caller has mu.
func (a *agent) adopt(r *run, child *agent, as *role, awaited chan outcome) {
	s, parentCtx := &subagent{parent: a, run: r, role: as, depth: 1, awaited: awaited}, r.ctx
	if a.subagent != nil {
		s.depth, parentCtx = a.subagent.depth+1, a.subagent.ctx
	}
	s.ctx, s.cancel = context.WithCancel(parentCtx)
	child.subagent = s
	r.subagents++
	a.children++
	started := wire.Subagent{ParentSessionID: a.id, ChildSessionID: child.id}
	started.Name = strings.TrimSuffix(strings.TrimPrefix(as.path, a.roleIn(r).path), "/")
	a.notify(wire.SubagentStarted, started)
}

// finishIfDone acts once neither an agent nor any of its subagents is working. A subagent
// then ends, or pauses if any of them has, and so does a submitted run. The caller has mu.
func (a *agent) finishIfDone() {
	s := a.subagent
	if a.running && !a.paused {
		return
	}
	if s != nil && !a.paused && a.children > 0 && a.end.Kind != completed {
		s.cancel() // nobody would read their outcomes
	}
	if a.children > a.pausedChildren {
		return
	}
	switch paused := a.paused || a.children > 0; {
	case s == nil && len(a.runs) > 0 && a.latest().attempt != nil:
		a.latest().endAttempt(paused)
	case s == nil:
	case paused:
		if s.parent.pausedChildren++; s.awaited != nil {
			s.awaited <- outcome{err: errPaused}
		}
		s.parent.notify(wire.SubagentFinished, wire.Subagent{ParentSessionID: s.parent.id, ChildSessionID: a.id, Status: "ok", StopReason: "paused"})
		s.parent.finishIfDone()
	default:
		a.finish()
	}
}

// finish ends a subagent. The caller has mu.
func (a *agent) finish() {
	s := a.subagent
	if a.end.Kind == completed && len(a.history.unreported) > 0 {
		a.end.Kind = aborted // it was stopped before it heard from its own, so its last message is not its outcome
	}
	s.cancel()
	s.run.subagents--
	s.parent.children--

	// The parent is told first, or the actors could see an idle root with no subagent, and end the run.
	result := a.outcome()
	if s.awaited != nil {
		s.awaited <- result
	} else {
		s.report(a.id, result)
	}
	finished := struct {
		wire.Subagent
		Said []model.Block `json:"lastAssistantMessage"`
	}{wire.Subagent{ParentSessionID: s.parent.id, ChildSessionID: a.id, Status: "ok", StopReason: a.end.Kind}, []model.Block{textBlock(result.text)}}
	if result.err != nil {
		finished.Status = "error"
	}
	s.parent.notify(wire.SubagentFinished, finished)
	s.parent.finishIfDone()
}

// report tells the parent of a background subagent's outcome. The caller has mu.
func (s *subagent) report(id string, result outcome) {
	m, parent := outcomeMessage(id, result), s.parent
	switch {
	case s.run.attempt != nil && s.run.ctx.Err() != nil && s.run.failure() == nil: // the run goes on elsewhere
		parent.notice(m)
	case parent.subagent == nil && s.run.ctx.Err() != nil:
		parent.noticeQuietly(m) // or later turns would go on waiting for it
	case parent.subagent == nil || parent.subagent.ctx.Err() == nil:
		parent.notice(m)
	}
}

// noteLostSubagents tells an agent that has no subagents of those that it still waits for. They were
// on a host that died, or on another replica, or in the conversation that it was forked from. The caller has mu.
func (a *agent) noteLostSubagents() {
	if a.children > 0 {
		return
	}
	for _, id := range slices.Clone(a.history.unreported) {
		a.noticeQuietly(outcomeMessage(id, outcome{err: errors.New("its outcome is unknown, and will not come" + partlyDone)}))
	}
}

// partlyDone keeps a parent from repeating a subagent's side effects.
const partlyDone = "\nIt may have done a part of its task, so check before you repeat that"

func outcomeMessage(id string, result outcome) message {
	text := "Subagent " + id + " has finished. Its last message:\n" + result.text
	if result.err != nil {
		text = "Subagent " + id + " did not finish: " + result.err.Error()
	}
	return newMessage(roleUser, source{Kind: "subagent-settled", Sender: id}, textBlock(text))
}

// outcome returns what a subagent's parent is told.
func (a *agent) outcome() outcome {
	said := builtin.Clip(a.history.lastReply())
	if a.end.Kind == completed {
		return outcome{text: cmp.Or(said, "(no message)")}
	}
	cause := "the subagent was stopped"
	switch a.end.Kind {
	case maxTokens:
		cause = "the subagent's reply reached its token limit"
	case failed:
		cause = "the subagent failed: " + a.end.Error.Message
	}
	cause += partlyDone
	if said != "" {
		cause += "\nIt had written:\n" + said
	}
	return outcome{err: errors.New(cause)}
}
