package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A connection is a member's access to one cluster: its subjects, its queue and its two buckets.
type connection struct {
	timing
	nats   *nats.Conn
	prefix string

	queue    jetstream.Stream   // holds the tickets
	tickets  jetstream.Consumer // of the queue; all nodes pull from it
	leases   jetstream.KeyValue // lease id → leaseEntry, until it expires
	sessions jetstream.KeyValue // ownershipKey → ownership
}

func (c *connection) queueSubject() string               { return c.prefix + "queue" }
func (c *connection) clientSubject(client string) string { return c.prefix + "client." + client }
func (c *connection) nodeSubject(leaseID string) string  { return c.prefix + "node." + leaseID }

// A permanentError stops [connection.retry], which returns the error inside.
type permanentError struct{ error }

// retry calls try, which uses JetStream, until it succeeds. After as long as a
// lease lasts, it gives up with [ErrUnavailable].
func (c *connection) retry(ctx context.Context, try func(context.Context) error) error {
	began := time.Now()
	for timeout := 2 * c.heartbeat(); ; timeout += c.heartbeat() {
		attempt, cancel := context.WithTimeout(ctx, min(timeout, c.timeout))
		err := try(attempt)
		cancel()
		permanent, isPermanent := errors.AsType[permanentError](err)
		switch {
		case err == nil:
			return nil
		case isPermanent:
			return permanent.error
		case ctx.Err() != nil:
			return ctx.Err()
		case c.nats.IsClosed() || time.Since(began) > c.lease:
			// err is not wrapped, or an attempt's deadline would look like the caller's.
			return fmt.Errorf("%w: %s", ErrUnavailable, err.Error())
		}
		sleep(ctx, c.retryDelay())
	}
}
