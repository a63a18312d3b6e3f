package submitted

import (
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/store"
)

// A view reads only part of a log, so it can miss damage that stops every attempt. No outcome can be added to such a log.
// The host that finds the damage therefore leaves a note in the inbox, which holds until the log is changed or deleted.

// noteDamage leaves the note, if another attempt also finds damage. The log's status is taken
// before that attempt, so the note cannot be about a log that has replaced the damaged one.
func (h *Host) noteDamage(id string) {
	_ = guard.Call(func() error { // if this fails, the next claim finds the damage again
		statuses, err := h.opts.Queue.Stat(h.life, []string{id})
		if err != nil {
			return err
		}
		if err := h.opts.Attempt(h.life, id, &Attempt{Serving: h.serving}); !errors.Is(err, store.ErrDamaged) {
			return err
		}
		h.opts.Logger.Warn("a conversation is damaged, so its submitted runs cannot go on", zap.String("session", id))
		return h.post(h.life, id, Record{Type: Damaged, Log: statuses[0].Log})
	})
}

// isDamaged reports whether a conversation is known to be damaged, without reading its log.
func (h *Host) isDamaged(id string) bool {
	err := guard.Call(func() error {
		inbox, _, err := h.opts.Queue.Inbox(h.life, id)
		if err != nil {
			return err
		}
		return checkNotes(h.life, h.opts.Queue, id, Requests(inbox))
	})
	return errors.Is(err, store.ErrDamaged)
}

// checkNotes returns [store.ErrDamaged] if a conversation's requests have a note that still holds.
func checkNotes(ctx context.Context, queue store.Queue, id string, requests []Record) error {
	if !slices.ContainsFunc(requests, func(r Record) bool { return r.Type == Damaged }) {
		return nil
	}
	statuses, err := queue.Stat(ctx, []string{id})
	if err == nil && slices.ContainsFunc(requests, func(r Record) bool { return r.Type == Damaged && r.Log == statuses[0].Log }) {
		return store.ErrDamaged
	}
	return err
}
