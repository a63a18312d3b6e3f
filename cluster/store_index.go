package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/store"
)

const (
	maxIndexBatch = 4096
	statesAtOnce  = 32
	// consumerAfter is how many entries are read one by one before a consumer is made. On three servers both take as long.
	consumerAfter = 32
)

// An indexEntry is a message on the index, a subject that has one for each conversation.
// It counts only while the conversation's state names it, so a stray one does no harm.
type indexEntry struct {
	seq uint64
	id  string
}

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
	return s.ListPrefix(ctx, "", cursor, limit)
}

// ListPrefix is [store.ListPrefix]. It reads every id, but the state of only those that it lists.
func (s *Store) ListPrefix(ctx context.Context, prefix, cursor string, limit int) (page []store.Info, next string, err error) {
	from := uint64(1)
	if limit < 1 {
		return nil, "", fmt.Errorf("a page cannot have %d conversations", limit)
	} else if cursor != "" {
		if from, err = strconv.ParseUint(cursor, 10, 64); err != nil || from == 0 {
			return nil, "", store.ErrBadCursor
		}
	}
	// One more than the limit shows whether there is a next page. The batches grow while too few match.
	for batch, more := min(limit, maxIndexBatch)+1, true; more; batch = min(8*batch, maxIndexBatch) {
		var entries []indexEntry
		if entries, from, err = s.readIndex(ctx, from, batch); err != nil {
			return nil, "", err
		}
		more = len(entries) == batch
		entries = slices.DeleteFunc(entries, func(e indexEntry) bool { return !strings.HasPrefix(e.id, prefix) })
		for len(entries) > 0 {
			if len(page) == limit {
				return page, strconv.FormatUint(entries[0].seq, 10), nil
			}
			some := entries[:min(len(entries), limit-len(page), statesAtOnce)]
			states, err := inParallel(some, func(e indexEntry) (logState, error) { return s.state(ctx, e.id) })
			if err != nil {
				return nil, "", err
			}
			for i, state := range states {
				if state.Index == some[i].seq || state.Damaged {
					page = append(page, state.info(some[i].id))
				}
			}
			entries = entries[len(some):]
		}
	}
	return page, "", nil
}

// readIndex returns the n entries at or after from, or fewer at the index's end, and where to go on.
func (s *Store) readIndex(ctx context.Context, from uint64, n int) (entries []indexEntry, next uint64, err error) {
	for len(entries) < n {
		var msg *jetstream.RawStreamMsg
		err = s.conn.retry(ctx, func(ctx context.Context) (err error) {
			msg, err = s.stream.GetMsg(ctx, from, jetstream.WithGetMsgSubject(s.conn.indexSubject()))
			if errors.Is(err, jetstream.ErrMsgNotFound) {
				return nil
			}
			return err
		})
		if err != nil || msg == nil {
			return entries, from, err
		}
		entries = append(entries, indexEntry{msg.Sequence, string(msg.Data)})
		if len(entries) == consumerAfter && n > consumerAfter {
			entries = append(entries, s.consumeIndex(ctx, msg.Sequence+1, n-consumerAfter)...)
		}
		from = entries[len(entries)-1].seq + 1
	}
	return entries, from, nil
}

// consumeIndex reads up to n entries in one request. It may stop early or give none, because
// its consumer may be on a replica that lags or has died. Only the leader knows where the index ends.
func (s *Store) consumeIndex(ctx context.Context, from uint64, n int) (entries []indexEntry) {
	ctx, cancel := context.WithTimeout(ctx, s.conn.heartbeat())
	defer cancel()
	consumer, err := s.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
		FilterSubject: s.conn.indexSubject(), DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: from,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: storeTimeout,
	})
	if err != nil {
		return nil
	}
	defer s.stream.DeleteConsumer(ctx, consumer.CachedInfo().Name) //nolint:errcheck // it then expires
	batch, err := consumer.FetchNoWait(n)
	if err != nil {
		return nil
	}
	for msg := range batch.Messages() {
		// Nothing counts after a message that was lost, or that is before from: NATS 2.10 starts early on a replica that lags.
		if meta, err := msg.Metadata(); err == nil && meta.Sequence.Consumer == uint64(len(entries)+1) && meta.Sequence.Stream >= from {
			entries = append(entries, indexEntry{meta.Sequence.Stream, string(msg.Data())})
		}
	}
	return entries
}
