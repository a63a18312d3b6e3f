package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A connection is a member's access to one cluster: its subjects, its queue and its two buckets.
type connection struct {
	timing
	nats   *nats.Conn
	js     jetstream.JetStream
	config Config // with the cluster's own Timeout, Lease and Replicas

	// These are found by name in JetStream, so they stay valid when they are created again.
	queue    jetstream.Stream   // holds the tickets
	tickets  jetstream.Consumer // of the queue; all nodes pull from it
	leases   jetstream.KeyValue // lease id → leaseEntry, until it expires
	sessions jetstream.KeyValue // sessionKey → ownership

	// setUp creates what this member needs in JetStream, if it is missing. It is nil until that was first done.
	setUp     func(context.Context) error
	settingUp sync.Mutex

	// callsInFlight is read-locked by each of a client's calls while it talks to its node, so that Close can wait for them.
	callsInFlight sync.RWMutex
}

func (c *connection) streamName(name string) string { return "troupe_" + c.config.Name + "_" + name }
func (c *connection) subject(name string) string    { return "troupe." + c.config.Name + "." + name }

func (c *connection) queueSubject() string               { return c.subject("queue") }
func (c *connection) clientSubject(client string) string { return c.subject("client." + client) }
func (c *connection) nodeSubject(leaseID string) string  { return c.subject("node." + leaseID) }
func (c *connection) backlogSubject() string             { return c.subject("backlog") }
func (c *connection) wellSubject() string                { return c.subject("well") }
func (c *connection) logSubject(key string) string       { return c.subject("log." + key) }
func (c *connection) indexSubject() string               { return c.subject("index") }
func (c *connection) holderSubject(store string) string  { return c.subject("holder." + store) }

// sessionKey encodes the id, because dots, spaces and wildcards have a meaning in NATS subjects.
func sessionKey(sessionID string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(sessionID))
}

// A permanentError stops [connection.retry], which returns the error inside.
type permanentError struct{ error }

// retry calls try, which uses JetStream, until it succeeds. After as long as a
// lease lasts, it gives up with [ErrUnavailable].
func (c *connection) retry(ctx context.Context, try func(context.Context) error) error {
	return c.retryWith(ctx, c.timing, try)
}

func (c *connection) retryWith(ctx context.Context, t timing, try func(context.Context) error) error {
	began := time.Now()
	for timeout := 2 * t.heartbeat(); ctx.Err() == nil; timeout += t.heartbeat() {
		attempt, cancel := context.WithTimeout(ctx, min(timeout, t.timeout))
		err := try(attempt)
		c.repair(attempt, err)
		cancel()
		permanent, isPermanent := errors.AsType[permanentError](err)
		switch {
		case err == nil:
			return nil
		case isPermanent:
			return permanent.error
		case ctx.Err() == nil && (c.nats.IsClosed() || time.Since(began) > t.lease):
			// err is not wrapped, or an attempt's deadline would look like the caller's.
			return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
		}
		sleep(ctx, t.retryDelay())
	}
	return ctx.Err()
}

// repair sets the cluster up again if err may mean that NATS has restarted without its data.
func (c *connection) repair(ctx context.Context, err error) {
	missing := errors.Is(err, nats.ErrNoResponders) || errors.Is(err, jetstream.ErrNoStreamResponse) ||
		errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound)
	if missing && c.setUp != nil && c.settingUp.TryLock() {
		defer c.settingUp.Unlock()
		_ = c.setUp(ctx) // if this fails, so does the caller's next attempt
	}
}
