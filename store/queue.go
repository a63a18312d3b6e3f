package store

import "context"

// A Queue is a [Store] that can hold submitted runs.
//
// Beside its log, a conversation then has an inbox, which anybody can add to without the lock. Whoever has
// the lock copies the inbox to the log. A conversation has an inbox for as long as it has work to be done.
//
// [Copy] may send a lone newline, which the reader of an inbox must ignore.
//
// [Writer.Delete] also removes the inbox and the suspended mark, and never leaves them without the log. But it
// keeps an inbox that was made after the Lock, so a holder that has found none deletes no run that it never saw.
type Queue interface {
	Store

	// Send adds data, which is not empty, to a conversation's inbox, whole or not at all, and returns once it is
	// durable. It makes the inbox if there is none. After an error the data may be there.
	// If the store had to repeat its request, the data may be there twice, even without an error.
	Send(ctx context.Context, id string, data []byte) error

	// Inbox returns what is in the inbox, in the order that it was sent, and its revision. That is
	// empty if there is no inbox. It changes with each Send, and never to an earlier value.
	Inbox(ctx context.Context, id string) (data []byte, revision string, err error)

	// Settle empties the inbox, and gives the conversation a state. It reports false, and does nothing,
	// unless the inbox exists and has that revision. If the store had to repeat its request, it may report false
	// although it has settled. A crash may undo it, or leave the inbox as it was and only the mark changed.
	Settle(ctx context.Context, id, revision string, state State) (bool, error)

	// Claim returns up to limit conversations that have an inbox and could be locked at once: nobody holds
	// them, or their holder has died or been paused for a few seconds. Those that have waited longest come first.
	// For about two seconds, no call in any program returns them again.
	// Its cost does not grow with the number of conversations that have no inbox.
	Claim(ctx context.Context, limit int) (ids []string, err error)

	// Stat returns the status of each conversation, in order. It is called several times a second, for thousands.
	Stat(ctx context.Context, ids []string) ([]Status, error)

	// Suspended lists the conversations that are marked so, as List does all.
	Suspended(ctx context.Context, cursor string, limit int) (ids []string, next string, err error)
}

// A State says what a conversation's submitted runs need.
type State int

const (
	// Finished runs need nothing. The inbox is removed, and so is the suspended mark.
	Finished State = iota
	// Ready runs need a host. The inbox stays, with its revision, and the mark is removed.
	Ready
	// Suspended runs need a person. The inbox is removed, and the conversation is marked.
	Suspended
)

// A Status shows cheaply whether a conversation has changed. It is zero for one that the store knows nothing of.
type Status struct {
	// Log changes with each Append and Delete, and may change without one.
	Log string
	// Inbox is the inbox's revision, and is empty if there is no inbox.
	Inbox string
	// Suspended is the mark that [Queue.Settle] sets.
	Suspended bool
}
