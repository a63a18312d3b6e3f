package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/store"
)

// The index is a subject with a message for each conversation, which holds its id. A
// message counts only while the conversation's state names it, so a stray one does no harm.

func (s *Store) addToIndex(ctx context.Context, id string) (seq uint64, err error) {
	err = s.conn.retry(ctx, func(ctx context.Context) error {
		ack, err := s.conn.js.Publish(ctx, s.conn.indexSubject(), []byte(id), jetstream.WithRetryAttempts(0))
		if err == nil {
			seq = ack.Sequence
		}
		return err
	})
	return seq, err
}

func (s *Store) removeFromIndex(ctx context.Context, seq uint64) {
	ctx, cancel := context.WithTimeout(ctx, s.conn.heartbeat())
	defer cancel()
	_ = s.stream.DeleteMsg(ctx, seq)
}

// List implements [store.Store]. The order is that in which the conversations began.
func (s *Store) List(ctx context.Context, cursor string, limit int) (page []store.Info, next string, err error) {
	from := uint64(1)
	if limit < 1 {
		return nil, "", fmt.Errorf("a page cannot have %d conversations", limit)
	} else if cursor != "" {
		if from, err = strconv.ParseUint(cursor, 10, 64); err != nil || from == 0 {
			return nil, "", store.ErrBadCursor
		}
	}
	for {
		listed, err := s.nextInIndex(ctx, from)
		switch {
		case err != nil:
			return nil, "", err
		case listed == nil:
			return page, "", nil
		case len(page) == limit:
			return page, strconv.FormatUint(listed.Sequence, 10), nil
		}
		id := string(listed.Data)
		state, err := s.state(ctx, id)
		if err != nil {
			return nil, "", err
		}
		if state.Index == listed.Sequence || state.Damaged {
			page = append(page, state.info(id))
		}
		from = listed.Sequence + 1
	}
}

// nextInIndex returns the index's first message at or after from, or nil.
func (s *Store) nextInIndex(ctx context.Context, from uint64) (msg *jetstream.RawStreamMsg, err error) {
	err = s.conn.retry(ctx, func(ctx context.Context) (err error) {
		msg, err = s.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(s.conn.indexSubject()))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		return err
	})
	return msg, err
}
