package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// Only an inbox can be settled, and only Send makes one. So Copy sends blank when it has no requests to copy.
const blank = "\n"

// runs are what a [Queue] has of a conversation beside its log.
type runs struct {
	Status
	inbox []byte
}

// HasRuns reports whether s is a [Queue] in which a conversation has an inbox or the suspended mark.
func HasRuns(ctx context.Context, s Store, id string) (bool, error) {
	status, err := statusOf(ctx, s, id)
	return status.hasRuns(), err
}

func (s Status) hasRuns() bool { return s.Inbox != "" || s.Suspended }

func statusOf(ctx context.Context, s Store, id string) (Status, error) {
	q, ok := s.(Queue)
	if !ok {
		return Status{}, nil
	}
	all, err := q.Stat(ctx, []string{id})
	if err != nil {
		return Status{}, err
	}
	return all[0], nil
}

func readRuns(ctx context.Context, s Store, id string) (r runs, err error) {
	if r.Status, err = statusOf(ctx, s, id); err == nil && r.Inbox != "" {
		r.inbox, _, err = s.(Queue).Inbox(ctx, id)
	}
	return r, err
}

// check returns an error unless s can hold r.
func (r runs) check(s Store) error {
	if _, ok := s.(Queue); !ok && r.hasRuns() {
		return fmt.Errorf("%w: the conversation has submitted runs that have not finished, and the other store cannot hold those", errors.ErrUnsupported)
	}
	return nil
}

// write gives r to a conversation of q that the caller holds.
func (r runs) write(ctx context.Context, q Queue, id string) error {
	if r.Suspended {
		if err := settleBlank(ctx, q, id, Suspended); err != nil {
			return err
		}
	}
	switch {
	case len(r.inbox) > 0:
		return q.Send(ctx, id, r.inbox)
	case r.Inbox != "":
		return settleBlank(ctx, q, id, Ready)
	}
	return nil
}

// settleBlank gives a conversation a state, unless somebody else has just sent to it. A host will then find its state.
func settleBlank(ctx context.Context, q Queue, id string, state State) error {
	if err := q.Send(ctx, id, []byte(blank)); err != nil {
		return err
	}
	data, revision, err := q.Inbox(ctx, id)
	if err == nil && strings.Trim(string(data), blank) == "" {
		_, err = q.Settle(ctx, id, revision, state)
	}
	return err
}
