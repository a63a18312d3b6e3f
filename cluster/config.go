package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"time"

	"go.uber.org/zap"
)

// Config configures a [Node], a [Client] or a [Store]. Zero means the default, given in parentheses.
//
// Timeout, Lease and Replicas belong to the cluster: whoever connects first sets
// them. Later members must leave them zero, or give the same values.
type Config struct {
	// Name ("default") tells apart clusters that share a NATS account.
	Name string
	// Timeout (5 s) is how long a run's node or client may be silent, before the other side gives up.
	Timeout time.Duration
	// Lease (20 s) is how long a silent node stays a member, and keeps the sessions
	// that it owns. It should outlast a JetStream election, which can take 9 s.
	Lease time.Duration
	// Replicas (3 on clustered NATS servers, else 1) is how many servers keep the cluster's state and its Store.
	Replicas int
	// QueuedRuns (100,000) limits a client's unfinished runs. One more gives
	// [harness.ErrOverloaded], except in a fan-out, whose runs wait.
	QueuedRuns int
	// Logger (silent) gets an entry when a Node joins, becomes unwell or well, loses its lease or leaves.
	Logger *zap.Logger
}

const (
	defaultTimeout = 5 * time.Second
	defaultLease   = 20 * time.Second
	minDuration    = 100 * time.Millisecond // JetStream accepts no shorter expiry time
)

var validName = regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`)

func (c Config) resolve() (Config, error) {
	c.Name = cmp.Or(c.Name, "default")
	c.QueuedRuns = cmp.Or(c.QueuedRuns, 100_000)
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	var err error
	switch {
	case !validName.MatchString(c.Name):
		err = fmt.Errorf("field Name %q is not 1 to 64 letters, digits and dashes", c.Name)
	case c.Timeout != 0 && c.Timeout < minDuration, c.Lease != 0 && c.Lease < minDuration:
		err = fmt.Errorf("field Timeout or Lease is under %v", minDuration)
	case c.Replicas < 0 || c.Replicas > 5:
		err = errors.New("field Replicas is not between 1 and 5")
	case c.QueuedRuns < 0:
		err = errors.New("field QueuedRuns is negative")
	default:
		return c, nil
	}
	return c, fmt.Errorf("bad cluster config: %w", err)
}

// timing holds the durations that all members of a cluster share.
type timing struct{ timeout, lease time.Duration }

// heartbeat is the longest that a healthy call goes without a message.
func (t timing) heartbeat() time.Duration { return min(t.timeout/5, time.Second) }

// retryDelay is the wait before trying again something that failed at once.
func (t timing) retryDelay() time.Duration { return t.heartbeat() / 10 }

// renewInterval is how often a node renews its lease.
func (t timing) renewInterval() time.Duration { return min(t.lease/10, 2*time.Second) }

// leaseValidity is how long a node relies on a renewal. It is shorter than the
// lease, so that the node has time to stop its work before another takes over.
func (t timing) leaseValidity() time.Duration { return t.lease - t.lease/8 }
