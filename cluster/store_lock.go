package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/store"
)

// A lock is never renewed, so nothing that happens to JetStream can end it. Instead a waiter
// asks the holder, over core NATS, and takes the lock if the holder is done or stays silent.
const (
	askInterval = time.Second
	// maxSilences counts questions rather than seconds, so that the time when the waiter is cut off does not count.
	maxSilences = 4
)

// What one Store says to another. The message's data is the conversation's id.
const (
	opWait     = "wait"     // the sender wants the lock; refused if the receiver has no use for it
	opGiveUp   = "give-up"  // the sender no longer wants it
	opUnlocked = "unlocked" // the sender has unlocked

	headerStore  = "Troupe-Store"  // the sender's id
	headerWaited = "Troupe-Waited" // with opWait: for how long
)

// Lock implements [store.Store].
func (s *Store) Lock(ctx context.Context, id string) (store.Writer, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	w := &writer{store: s, id: id, name: rand.Text()[:12], began: time.Now(), unlocked: make(chan struct{}, 1)}
	var err error
	if w.unlockLocal, err = s.localLocks.Lock(ctx, id); err != nil {
		return nil, err
	}
	s.writers.Store(id, w)
	if err := w.acquire(ctx); err != nil {
		w.tell(w.state.Holder, opGiveUp)
		w.release()
		return nil, err
	}
	return w, nil
}

// acquire returns once w has the lock.
func (w *writer) acquire(ctx context.Context) (err error) {
	s := w.store
	for silences := 0; ; {
		earlier := w.state.seq
		if w.state, err = s.state(ctx, w.id); err != nil {
			return err
		}
		if w.state.seq != earlier {
			silences = 0
		}
		holder, round := w.state.Holder, time.After(askInterval)
		answer := holderDone
		if holder != "" && holder != s.id {
			answer = w.ask(ctx, holder)
		}
		if silences++; answer != holderSilent {
			silences = 0
		}
		// A holder that died need not be waited out again for each of its locks.
		takenOver, _ := s.takenOver.get(holder)
		dead := silences > maxSilences || silences > 0 && w.state.seq < takenOver
		if answer == holderDone || dead {
			if err = w.take(ctx); errors.Is(err, store.ErrLockLost) {
				continue // another waiter was quicker
			}
			if err == nil && silences > maxSilences {
				s.takenOver.put(holder, w.state.seq)
			}
			return err
		}
		select {
		case <-w.unlocked:
		case <-round:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// take records w as the holder. If the storage is full, it leaves that to w's first write, so that w can still
// delete. Several Writers may then believe that they have the lock, and all but the first to write lose it.
func (w *writer) take(ctx context.Context) error {
	hold := func(next *logState) { next.Holder, next.Writer = w.store.id, w.name }
	err := w.write(ctx, nil, hold)
	if errors.Is(err, errFull) {
		hold(&w.state)
		return nil
	}
	return err
}

type holderAnswer int

const (
	holderBusy holderAnswer = iota
	holderDone
	holderSilent
)

// ask finds out whether holder still uses the lock, and joins its waiters if so.
func (w *writer) ask(ctx context.Context, holder string) holderAnswer {
	ctx, cancel := context.WithTimeout(ctx, askInterval)
	defer cancel()
	switch reply, err := w.store.conn.nats.RequestMsgWithContext(ctx, w.newMsg(holder, opWait)); {
	case err != nil:
		return holderSilent
	case reply.Header.Get(headerRefusal) != "":
		return holderDone
	}
	return holderBusy
}

// tell sends an op that needs no reply. If it is lost, the next question has the same effect.
func (w *writer) tell(to, op string) {
	if to != "" {
		_ = w.store.conn.nats.PublishMsg(w.newMsg(to, op))
	}
}

func (w *writer) newMsg(to, op string) *nats.Msg {
	msg := newMsg(w.store.conn.holderSubject(to), headerOp, op, headerStore, w.store.id, headerWaited, time.Since(w.began).String())
	msg.Data = []byte(w.id)
	return msg
}

// receive handles the other Stores' messages.
func (s *Store) receive(msg *nats.Msg) {
	found, ok := s.writers.Load(string(msg.Data))
	if !ok {
		refuse(msg, refusedGone)
		return
	}
	switch w, from := found.(*writer), msg.Header.Get(headerStore); msg.Header.Get(headerOp) {
	case opWait:
		waited, _ := time.ParseDuration(msg.Header.Get(headerWaited))
		w.waiters.Store(from, waiter{began: time.Now().Add(-waited), asked: time.Now()})
		respond(msg, nil)
	case opGiveUp:
		w.waiters.Delete(from)
	case opUnlocked:
		wake(w.unlocked)
	}
}

// A waiter is another Store that wants a lock.
type waiter struct{ began, asked time.Time }

// nextHolder returns the Store that has waited longest and still asks, or "".
func (w *writer) nextHolder() (id string) {
	earliest := time.Now()
	for key, value := range w.waiters.Range {
		if other := value.(waiter); time.Since(other.asked) < 2*askInterval && !other.began.After(earliest) {
			id, earliest = key.(string), other.began
		}
	}
	return id
}

// Unlock implements [store.Writer]. It hands the lock to a waiter, so that this Store cannot take it straight back.
func (w *writer) Unlock(ctx context.Context) error {
	if w.unlockLocal == nil {
		return nil
	}
	defer w.release() // even if the write fails: whoever asks is then told that the lock is free
	err := w.write(ctx, nil, func(next *logState) { next.Holder, next.Writer = w.nextHolder(), "" })
	if errors.Is(err, store.ErrLockLost) {
		return nil
	}
	return err
}

// release wakes the other Stores that wait, and lets this Store's next Writer try for the lock.
func (w *writer) release() {
	w.store.writers.Delete(w.id)
	for id := range w.waiters.Range {
		w.tell(id.(string), opUnlocked)
	}
	w.unlockLocal()
	w.unlockLocal = nil
}
