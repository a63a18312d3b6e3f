package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/store"
)

const (
	maxPart = 512 << 10
	maxTail = 16
	// errCodeWriteInFlight is how clustered servers refuse a conditional write while another is being replicated.
	errCodeWriteInFlight jetstream.ErrorCode = 10164
	// These say that a server, an account or a stream is at its limit. The last also has other causes.
	errCodeServerFull  jetstream.ErrorCode = 10023
	errCodeAccountFull jetstream.ErrorCode = 10002
	errCodeNotStored   jetstream.ErrorCode = 10077
)

var (
	// errConflict means that a conversation's last message is not the one that a write expected.
	errConflict = errors.New("the conversation has changed")
	errFull     = fmt.Errorf("%w: JetStream's storage is full", ErrUnavailable)
)

// A logState is the first line of each message on a conversation's subject. The
// rest of the message, if there is any, is a part of an entry.
//
// The last message has the conversation's whole state. Every write names the
// message that it expects to follow, so a Writer that has lost the lock cannot write.
// Parts refer to each other by sequence, so a read never searches the stream.
type logState struct {
	// Holder is the Store that has the lock, or whose turn it is. Writer names one use of the lock.
	Holder string `json:"holder,omitempty"`
	Writer string `json:"writer,omitempty"`

	Revision  string `json:"revision,omitempty"`
	Workspace string `json:"workspace,omitempty"`
	Updated   int64  `json:"updated,omitempty"` // in Unix milliseconds
	Bytes     int64  `json:"bytes,omitempty"`
	Damaged   bool   `json:"damaged,omitempty"`
	Index     uint64 `json:"index,omitempty"` // the message that lists the conversation
	// Tail is the log's last few parts. The first of them names the ones before it.
	Tail []uint64 `json:"tail,omitempty"`

	// These describe the message's own part.
	Before []uint64 `json:"before,omitempty"` // the few parts before it
	Final  bool     `json:"final,omitempty"`  // it completes an entry, and so ends the log, in place of Tail

	seq uint64 // the message's, or 0 if the conversation has none
}

// at returns the state of the conversation once l is stored at seq.
func (l logState) at(seq uint64) logState {
	if l.Final {
		l.Tail = extendTail(l.Before, seq)
	}
	l.seq, l.Before, l.Final = seq, nil, false
	return l
}

func extendTail(tail []uint64, seq uint64) []uint64 {
	if len(tail) == maxTail {
		tail = nil
	}
	return append(slices.Clip(tail), seq)
}

func (l logState) exists() bool { return l.Bytes > 0 || l.Damaged }

func (l logState) info(id string) store.Info {
	info := store.Info{ID: id, Workspace: l.Workspace, Bytes: l.Bytes, Revision: l.Revision, Damaged: l.Damaged}
	if l.Bytes > 0 {
		info.Updated = time.UnixMilli(l.Updated)
	}
	return info
}

func decodeLogMessage(data []byte) (state logState, part []byte) {
	line, part, _ := bytes.Cut(data, []byte("\n"))
	if json.Unmarshal(line, &state) != nil {
		return logState{Damaged: true, Revision: "damaged"}, nil
	}
	return state, part
}

// partSize leaves half of a message for its state and headers.
func (s *Store) partSize() int { return min(maxPart, int(s.conn.nats.MaxPayload())/2) }

// readState makes one attempt to read a conversation's state.
func (s *Store) readState(ctx context.Context, id string) (logState, error) {
	msg, err := s.stream.GetLastMsgForSubject(ctx, s.conn.logSubject(sessionKey(id)))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return logState{}, nil
	} else if err != nil {
		return logState{}, err
	}
	state, _ := decodeLogMessage(msg.Data)
	return state.at(msg.Sequence), nil
}

// state is readState with retries.
func (s *Store) state(ctx context.Context, id string) (state logState, err error) {
	err = s.conn.retry(ctx, func(ctx context.Context) (err error) {
		state, err = s.readState(ctx, id)
		return err
	})
	return state, err
}

// writeState makes one attempt to store next and part after the message next.seq.
// With replace, the same write removes the conversation's earlier messages.
func (s *Store) writeState(ctx context.Context, id string, next logState, part []byte, replace bool) (logState, error) {
	line, _ := json.Marshal(next) // strings and numbers always marshal
	msg := nats.NewMsg(s.conn.logSubject(sessionKey(id)))
	msg.Data = slices.Concat(line, []byte("\n"), part)
	if replace {
		msg.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	}
	ack, err := s.conn.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequencePerSubject(next.seq), jetstream.WithRetryAttempts(0))
	switch {
	case isConflict(err):
		return next, errConflict
	case isAtLimit(err):
		return next, permanentError{errFull}
	case err != nil:
		return next, err
	}
	return next.at(ack.Sequence), nil
}

func isAtLimit(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refusal.ErrorCode == errCodeServerFull || refusal.ErrorCode == errCodeAccountFull ||
		refusal.ErrorCode == errCodeNotStored && strings.Contains(refusal.Description, "maximum"))
}

func isConflict(err error) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || refusal.ErrorCode == errCodeWriteInFlight)
}
