package agent

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/wire"
)

// The events have the shapes that dsh gives them, so that one API serves every runtime.
// Only those that a later turn needs are stored.

const (
	eventUserMessage = "user/message"
	nextStepTarget   = "next-step"
	nextTurnTarget   = "next-turn"

	roleUser      = "user"
	roleAssistant = "assistant"
	// fromUser is the source of prompts and steering. Other messages in the user's role are the loop's own.
	fromUser = "user"
)

// A message is an entry of the history, as events have it.
type message struct {
	ID      string        `json:"id"`
	Role    string        `json:"role"`
	Content []model.Block `json:"content"`
	Source  source        `json:"source"`
}

type source struct {
	Kind     string `json:"kind"`
	Plugin   string `json:"plugin,omitempty"`
	Form     string `json:"form,omitempty"`
	Provider string `json:"provider,omitempty"`
	Model    string `json:"model,omitempty"`
	CallID   string `json:"callId,omitempty"`
	Sender   string `json:"senderSessionId,omitempty"`
}

func newMessage(role string, from source, content ...model.Block) message {
	return message{ID: rand.Text(), Role: role, Content: content, Source: from}
}

func userMessage(content ...model.Block) message {
	return newMessage(roleUser, source{Kind: fromUser}, content...)
}

// ownMessage returns something that the loop tells the model.
func ownMessage(about, text string) message {
	return newMessage(roleUser, source{Kind: "plugin", Plugin: about}, textBlock(text))
}

func textBlock(text string) model.Block { return model.Block{Type: model.BlockText, Text: text} }

// A position says how far an agent has come. Both numbers start at 1.
type position struct {
	Turn int `json:"turn"`
	Step int `json:"step,omitzero"`
	// stepOpen means that the step has not ended, and stepCalled that it has made its model call.
	stepOpen, stepCalled bool
}

// The data of events.
type (
	spliced struct {
		Target   string    `json:"target"`
		Inserted []message `json:"inserted"`
	}
	requestHeader struct {
		Header requestSettings `json:"header"`
	}
	requestSettings struct {
		Config requestConfig `json:"config"`
	}
	requestConfig struct {
		Provider      string `json:"provider"`
		Model         string `json:"model"`
		MaxTokens     int    `json:"maxTokens,omitzero"`
		ContextWindow int    `json:"contextWindow"`
	}
	chunked struct {
		position
		Chunk wire.Chunk `json:"chunk"`
	}
	retried struct {
		position
		Provider string       `json:"provider"`
		Retry    int          `json:"retry"`
		DelayMS  int64        `json:"delayMs"`
		Failure  *model.Error `json:"failure"`
	}
	// replied is for a model's reply, and for a tool's result.
	replied struct {
		position
		Message     message    `json:"message"`
		Usage       wire.Usage `json:"usage,omitzero"`
		Interrupted bool       `json:"interrupted,omitzero"`
		CutOff      bool       `json:"cutOff,omitzero"` // at the cap on its tokens
	}
	called struct {
		position
		wire.ToolCall
	}
	summarized struct {
		Provider string        `json:"provider"`
		Model    string        `json:"model"`
		Summary  []model.Block `json:"summary"`
		Usage    wire.Usage    `json:"usage"`
	}
	turnEnded struct {
		position
		Reason wire.TurnEnd `json:"reason"`
	}
)

// scratches holds the buffers in which events are put together, so that each is allocated once, at its size.
var scratches = sync.Pool{New: func() any { return new(encoded) }}

// The caller of each method below has the conversation's mu.

// emit adds an event for the actors, and returns it in its wire format.
func (a *agent) emit(eventType string, data any) []byte { return a.emitWith(eventType, data, "") }

// emitWith is emit for an event that has further members, which are encoded and start with a comma.
func (a *agent) emitWith(eventType string, data any, members string) []byte {
	scratch := scratches.Get().(*encoded)
	defer scratches.Put(scratch)
	*scratch = (*scratch)[:0]
	eventAt := len(*scratch.raw(`{"sessionId":`).text(a.id).raw(`,"event":`))
	scratch.raw(`{"type":"`).raw(eventType).raw(`","seq":`).number(a.seq).raw(`,"time":`).number(time.Now().UnixMilli())
	dataAt := len(*scratch.raw(members).raw(`,"data":`))
	scratch.add(data)
	params := slices.Clone(*scratch.raw("}}"))
	a.seq++

	end := len(params)
	event := wire.Event{Type: eventType, Data: []byte(params[dataAt : end-2 : end-2]), Raw: []byte(params[eventAt : end-1 : end-1])}
	a.queue(wire.Notification{Method: wire.SessionEvent, SessionID: a.id, Params: []byte(params), Event: event})
	return event.Raw
}

// record is emit for an event that is also stored.
func (a *agent) record(eventType string, data any) { a.store(a.emit(eventType, data)) }

// store adds an event to what the next flush appends to the log.
func (a *agent) store(event []byte) {
	if a.log == nil {
		return
	}
	if a.writing != a {
		header := sessionlog.Header{Type: sessionlog.HeaderType, ID: a.id, Dir: a.dir, HadAgent: a.hadAgent && a.subagent == nil}
		if a.subagent != nil {
			header.Parent, header.Background = a.subagent.parent.id, a.subagent.awaited == nil
		}
		(*encoded)(&a.unstored).add(header)
		a.unstored, a.writing = append(a.unstored, '\n'), a
	}
	a.unstored = append(append(a.unstored, event...), '\n')
}

// add records the event of a message, and puts that at the end of the history.
func (a *agent) add(m message) {
	eventType, data := a.eventOf(m)
	a.addAs(eventType, m, data)
}

func (a *agent) addAs(eventType string, m message, data any) {
	a.history.add(a.seq, m)
	a.store(a.emitWith(eventType, data, `,"surfaceOp":"append"`))
}

// eventOf returns the event of a message that is no reply.
func (a *agent) eventOf(m message) (eventType string, data any) {
	if isResult(m.Content) {
		return wire.EventToolResult, replied{position: a.position, Message: m}
	}
	return eventUserMessage, m
}

// replace records the event of a message that the model is shown in place of others. The log keeps those.
func (a *agent) replace(m message, replaced sessionlog.Replacement) {
	members := encoded(`,"surfaceOp":`)
	members.add(replaced)
	if replaced.Start == replaced.End {
		members.raw(`,"sourceEventSeqs":[`).number(replaced.Start).raw("]")
	}
	a.history.replace(a.seq, m, replaced)
	eventType, data := a.eventOf(m)
	a.store(a.emitWith(eventType, data, string(members)))
}

// notify adds a notification that is not an event.
func (a *agent) notify(method string, params any) {
	var e encoded
	e.add(params)
	a.queue(wire.Notification{Method: method, SessionID: a.id, Params: []byte(e)})
}

func (a *agent) setRunning(running bool) {
	status := "idle"
	if a.running = running; running {
		status = "running"
	}
	params := make(encoded, 0, 80)
	params.raw(`{"sessionId":`).text(a.id).raw(`,"status":`).text(status).raw("}")
	a.queue(wire.Notification{Method: wire.SessionStatus, SessionID: a.id, Params: []byte(params)})
}

// startStep does nothing if the step that is open has yet to call the model.
func (a *agent) startStep() {
	if a.stepOpen && !a.stepCalled {
		return
	}
	a.endStep()
	a.position = position{Turn: a.Turn, Step: a.Step + 1, stepOpen: true}
	a.emit(wire.EventStepStart, a.position)
}

func (a *agent) endStep() {
	if a.stepOpen {
		a.stepOpen = false
		a.emit("step/end", a.position)
	}
}

// queue adds a notification to those that the next send takes.
func (c *conversation) queue(n wire.Notification) {
	c.unsent = append(c.unsent, wire.Frame{Notification: n})
}

// send hands the notifications so far to the actors.
func (c *conversation) send() {
	if len(c.unsent) > 0 {
		c.runtime.conn.Notify(c.unsent...)
		c.unsent = nil
	}
}
