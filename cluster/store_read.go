package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/store"
)

// readAhead is how many messages a Store asks for at once.
const readAhead = 8

// Read implements [store.Store]. Reading fails if the conversation is deleted meanwhile.
func (s *Store) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	return s.ReadFrom(ctx, id, 0)
}

// ReadFrom serves [store.ReadFrom].
func (s *Store) ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	state, err := s.state(ctx, id)
	if err == nil && state.seq == 0 {
		state, err = s.state(ctx, id) // a server that is shutting down may say once that it has no message
	}
	switch {
	case err != nil:
		return nil, err
	case state.Damaged:
		return nil, store.ErrDamaged
	case state.Bytes == 0:
		return nil, store.ErrNotFound
	}
	r := &logReader{ctx: ctx, store: s, id: id, state: state}
	if err := r.findParts(offset); err != nil {
		return nil, err
	}
	if _, err := io.CopyN(io.Discard, r, offset-r.read); err != nil {
		return nil, err
	}
	return io.NopCloser(r), nil
}

// A logReader reads a log as it was at one state.
type logReader struct {
	ctx   context.Context
	store *Store
	id    string
	state logState

	unfetched []uint64
	fetched   [][]byte
	read      int64 // the offset of the next byte
}

// findParts follows the parts' references back to one that starts at or before offset.
func (r *logReader) findParts(offset int64) error {
	var tails [][]uint64
	for tail, after := r.state.Tail, r.state.seq+1; len(tail) > 0; {
		if tail[0] >= after {
			return store.ErrDamaged
		}
		first, part, err := r.fetch(tail[0])
		if err != nil {
			return err
		}
		tails, tail, after = append(tails, tail), first.Before, tail[0]
		// Only an entry's last part says where it lies in the log.
		if start := first.Bytes - int64(len(part)); first.Final && start <= offset {
			r.read = start
			break
		}
	}
	slices.Reverse(tails)
	r.unfetched = slices.Concat(tails...)
	return nil
}

func (r *logReader) Read(p []byte) (n int, err error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	if len(r.fetched) == 0 {
		next := r.unfetched[:min(readAhead, len(r.unfetched))]
		if len(next) == 0 && r.read == r.state.Bytes {
			return 0, io.EOF
		} else if len(next) == 0 {
			return 0, fmt.Errorf("%w: it has %d of %d bytes", store.ErrDamaged, r.read, r.state.Bytes)
		}
		if r.fetched, err = inParallel(next, func(seq uint64) ([]byte, error) {
			_, part, err := r.fetch(seq)
			return part, err
		}); err != nil {
			return 0, err
		}
		r.unfetched = r.unfetched[len(next):]
	}
	n = copy(p, r.fetched[0])
	if r.fetched[0] = r.fetched[0][n:]; len(r.fetched[0]) == 0 {
		r.fetched = r.fetched[1:]
	}
	r.read += int64(n)
	return n, nil
}

func (r *logReader) fetch(seq uint64) (state logState, part []byte, err error) {
	s := r.store
	err = s.conn.retry(r.ctx, func(ctx context.Context) error {
		msg, err := s.stream.GetMsg(ctx, seq)
		if err == nil {
			state, part = decodeLogMessage(msg.Data)
		}
		if len(part) > 0 || err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
		switch now, err := s.readState(ctx, r.id); {
		case err != nil:
			return err
		case now.Index != r.state.Index:
			return permanentError{errors.New("the conversation was deleted while it was being read")}
		}
		return permanentError{fmt.Errorf("%w: a part is missing", store.ErrDamaged)}
	})
	return state, part, err
}
