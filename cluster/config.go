package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"time"

	"go.uber.org/zap"
)

// Config configures a [Node] or a [Client]. Zero means the default, given in parentheses.
//
// Timeout, Lease and Replicas belong to the cluster: whoever connects first sets
// them. Those who come later leave them zero, or must agree.
type Config struct {
	// Name ("default") tells apart clusters that share a NATS account.
	Name string
	// Timeout (5 s) is how long a run's node or client may be silent, before the other gives it up.
	Timeout time.Duration
	// Lease (20 s) is how long a silent node keeps its sessions. It should
	// outlast a JetStream election, which can take 9 s.
	Lease time.Duration
	// Replicas (3 on clustered NATS servers, else 1) is how many servers keep the cluster's state.
	Replicas int
	// QueuedRuns (100,000) bounds a client's runs that have yet to end.
	QueuedRuns int
	// Logger (silent) gets a line when a Node joins, loses its lease or leaves.
	Logger *zap.Logger
}

const (
	defaultTimeout = 5 * time.Second
	defaultLease   = 20 * time.Second
	minDuration    = 100 * time.Millisecond // the least age at which JetStream expires a message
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

// timing is what all members of a cluster go by.
type timing struct{ timeout, lease time.Duration }

// beat is how often the two ends of a call hear from each other.
func (t timing) beat() time.Duration { return min(t.timeout/5, time.Second) }

// pause is the wait between two tries at something that failed at once.
func (t timing) pause() time.Duration { return t.beat() / 10 }

// renewal is how often a node renews its lease.
func (t timing) renewal() time.Duration { return min(t.lease/10, 2*time.Second) }

// tenure is how long a node relies on a renewal. The rest of the lease is its time to stop work.
func (t timing) tenure() time.Duration { return t.lease - t.lease/8 }
