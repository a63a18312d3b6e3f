package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/troupe/troupe/store"
)

var _ store.Queue = (*Store)(nil)

const (
	// The server makes the revision, so that a request that arrives twice cannot bring back an earlier one.
	sendSQL = `
		INSERT INTO troupe_inboxes AS i (id, data) VALUES ($1, $2)
		ON CONFLICT (id) DO UPDATE SET data = i.data || excluded.data, revision = excluded.revision`

	inboxSQL = `SELECT data, revision FROM troupe_inboxes WHERE id = $1`

	// $2 is this Store's own holders, which are alive whatever their leases say.
	claimSQL = `
		WITH free AS (
			SELECT id, due FROM troupe_inboxes i WHERE due <= now() AND NOT EXISTS (
				SELECT FROM troupe_locks l WHERE l.id = i.id AND (
					l.waiter_expires >= now() OR l.holder = ANY ($2) OR l.holder <> '' AND NOT ` + lapsedSQL + `))
			ORDER BY due LIMIT $1 FOR UPDATE SKIP LOCKED),
		claimed AS (UPDATE troupe_inboxes SET due = now() + interval '2 seconds' WHERE id IN (SELECT id FROM free))
		SELECT id FROM free ORDER BY due`

	// Subqueries, unlike joins, use the indexes whatever the planner believes of the tables' sizes.
	statSQL = `
		SELECT
			coalesce((SELECT revision FROM troupe_conversations WHERE id = asked.id), ''),
			coalesce((SELECT revision FROM troupe_inboxes WHERE id = asked.id), ''),
			coalesce((SELECT true FROM troupe_suspended WHERE id = asked.id), false)
		FROM unnest($1) WITH ORDINALITY AS asked (id, place) ORDER BY place`

	suspendedSQL = `SELECT id FROM troupe_suspended WHERE id > $1 ORDER BY id LIMIT $2`

	// The parts of Settle. $1 is the id, and $2 the revision.
	removeInboxSQL = `DELETE FROM troupe_inboxes WHERE id = $1 AND revision = $2`
	emptyInboxSQL  = `UPDATE troupe_inboxes SET data = '', due = now() WHERE id = $1 AND revision = $2`
	markSQL        = `INSERT INTO troupe_suspended SELECT id FROM settled ON CONFLICT DO NOTHING`
	unmarkSQL      = `DELETE FROM troupe_suspended WHERE id = (SELECT id FROM settled)`
)

// Send implements [store.Queue].
func (s *Store) Send(ctx context.Context, id string, data []byte) error {
	if len(data) == 0 {
		return errors.New("postgres: the data is empty")
	}
	return s.db.do(ctx, durable, sql(sendSQL, id, data))
}

// Inbox implements [store.Queue].
func (s *Store) Inbox(ctx context.Context, id string) (data []byte, revision string, err error) {
	err = s.db.do(ctx, sql(inboxSQL, id).into(&data, &revision))
	return data, revision, err
}

// Settle implements [store.Queue].
func (s *Store) Settle(ctx context.Context, id, revision string, state store.State) (bool, error) {
	var inbox, mark string
	switch state {
	case store.Finished:
		inbox, mark = removeInboxSQL, unmarkSQL
	case store.Ready:
		inbox, mark = emptyInboxSQL, unmarkSQL
	case store.Suspended:
		inbox, mark = removeInboxSQL, markSQL
	default:
		return false, fmt.Errorf("postgres: there is no state %d", state)
	}
	text := `WITH settled AS (` + inbox + ` RETURNING id), marked AS (` + mark + `) SELECT EXISTS (SELECT FROM settled)`
	var settled bool
	err := s.db.do(ctx, notDurable, sql(text, id, revision).into(&settled))
	return settled && err == nil, err
}

// Claim implements [store.Queue].
func (s *Store) Claim(ctx context.Context, limit int) (ids []string, err error) {
	if limit < 1 {
		return nil, errLimit
	}
	if err := s.db.do(ctx, notDurable, collect(sql(claimSQL, limit, s.holders()), &ids, pgx.RowTo[string])); err != nil {
		return nil, err
	}
	return ids, nil
}

// Stat implements [store.Queue].
func (s *Store) Stat(ctx context.Context, ids []string) (all []store.Status, err error) {
	if err := s.db.do(ctx, collect(sql(statSQL, ids), &all, pgx.RowToStructByPos[store.Status])); err != nil {
		return nil, err
	}
	return all, nil
}

// Suspended implements [store.Queue]. The order is that of the ids' bytes.
func (s *Store) Suspended(ctx context.Context, cursor string, limit int) (ids []string, next string, err error) {
	return page(cursor, limit, func(id string) string { return id }, func(after string, rows int) (ids []string, err error) {
		err = s.db.do(ctx, collect(sql(suspendedSQL, after, rows), &ids, pgx.RowTo[string]))
		return ids, err
	})
}
