package harness

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

// A Message is one entry of a conversation's history. It is [messages.Message].
//
//	ID          string // unique in its conversation
//	Reasoning   string // a reply's
//	Role        string          // "user" for a prompt, "assistant" for a reply, "tool" for a tool's result
//	Text        string
//	Time        time.Time
//	Images      []Block         // a prompt's or a result's; not on dsh
//	ToolCalls   []wire.ToolCall // a reply's: ID, Name, Arguments
//	Usage       Usage           // a reply's
//	Interrupted bool            // a reply's: its run was stopped before it was whole
//	CallID      string          // a result's
//	IsError     bool            // a result's
type Message = messages.Message

// History returns the conversation's prompts, replies and tool results, oldest first,
// as far as they are stored. It is empty for a conversation that has not begun.
//
// Like Fork and Delete, it starts a runtime only on dsh, and a stock runtime refuses it.
func (s *Session) History(ctx context.Context) ([]Message, error) {
	reply, err := s.ask(ctx, messages.StoreRequest{Op: messages.OpHistory})
	return reply.History, err
}

// Fork starts the conversation newID with this one's finished turns and its
// working directory. An empty id makes a new one; one in use gives [ErrInvalid].
func (s *Session) Fork(ctx context.Context, newID string) (*Session, error) {
	return s.fork(ctx, newID, messages.StoreRequest{Op: messages.OpFork})
}

// ForkBefore is Fork for all that precedes a [Message] of the History. To edit a prompt, or have
// it answered again, fork before it and run the new one. Only the bundled runtime can do it.
func (s *Session) ForkBefore(ctx context.Context, messageID, newID string) (*Session, error) {
	return s.fork(ctx, newID, messages.StoreRequest{Op: messages.OpForkBefore, MessageID: messageID})
}

func (s *Session) fork(ctx context.Context, newID string, request messages.StoreRequest) (*Session, error) {
	fork := s.runner.Session(newID)
	request.ForkID = fork.id
	if err := s.runner.checkOuterRuns(ctx, fork.id); err != nil {
		return nil, err
	}
	if _, err := s.ask(ctx, request); err != nil {
		return nil, err
	}
	fork.answered.Store(true)
	return fork, nil
}

// Import starts the conversation with a history from elsewhere, of up to 64 MiB. It stores all of it or nothing,
// and calls no model. Each tool call needs its result right after it. An empty ID or Time is filled in.
//
// A bad message, or a conversation that has begun, gives [ErrInvalid]. Only the bundled runtime can do it.
func (s *Session) Import(ctx context.Context, history []Message) error {
	request := messages.StoreRequest{Op: messages.OpImport, History: history}
	if err := sessionlog.Check(s.id, request); err != nil { // here, since sending it to a node would repair bad UTF-8
		return err
	}
	if err := s.runner.checkOuterRuns(ctx, s.id); err != nil {
		return err
	}
	_, err := s.ask(ctx, request)
	if err == nil {
		s.answered.Store(true)
	}
	return err
}

// Delete waits for the conversation's runs, and deletes its history, if it has one. A later run starts it anew.
func (s *Session) Delete(ctx context.Context) error {
	if err := s.runner.checkOuterRuns(ctx, s.id); err != nil {
		return err
	}
	_, err := s.ask(ctx, messages.StoreRequest{Op: messages.OpDelete})
	if err == nil {
		s.answered.Store(false)
	}
	return err
}

func (s *Session) ask(ctx context.Context, request messages.StoreRequest) (messages.StoreReply, error) {
	return s.runner.ask(ctx, messages.Prompt{SessionID: s.id, MustResume: s.answered.Load()}, request)
}

// Sessions returns a page of up to limit stored conversations, in the store's order.
// The first page's cursor is empty, and so is next after the last page.
func (r *runner) Sessions(ctx context.Context, cursor string, limit int) (page []store.Info, next string, err error) {
	return r.SessionsWithPrefix(ctx, "", cursor, limit)
}

// SessionsWithPrefix is like Sessions, for the ids that begin with prefix. Any page may have fewer than limit.
func (r *runner) SessionsWithPrefix(ctx context.Context, prefix, cursor string, limit int) (page []store.Info, next string, err error) {
	reply, err := r.ask(ctx, messages.Prompt{}, messages.StoreRequest{Op: messages.OpList, Prefix: prefix, Cursor: cursor, Limit: limit})
	return reply.Page, reply.Next, err
}

// DeleteIdle deletes the conversations that have been idle for longer than idle, and returns how many it deleted.
// It spares those with a submitted run that has not finished.
func (r *runner) DeleteIdle(ctx context.Context, idle time.Duration) (int, error) {
	reply, err := r.ask(ctx, messages.Prompt{}, messages.StoreRequest{Op: messages.OpDeleteIdle, Idle: idle})
	return reply.Deleted, err
}

func (r *runner) ask(ctx context.Context, about messages.Prompt, request messages.StoreRequest) (messages.StoreReply, error) {
	outcome, err := r.backend.Call(ctx, messages.Call{Request: messages.CallRequest{Prompt: about, Store: &request}})
	return outcome.Store, err
}
