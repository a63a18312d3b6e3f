package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	openTimeout  = 30 * time.Second
	maxNodes     = 16384 // each has one pull waiting
	consumerName = "nodes-v2"
)

// openCluster finds the cluster that cfg names. It creates or upgrades it if necessary.
func openCluster(ctx context.Context, conn *nats.Conn, cfg Config) (*connection, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	if conn == nil {
		return nil, errors.New("the NATS connection is nil")
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	c := &connection{nats: conn, js: js, config: cfg}
	if err = c.retryAtStart(ctx, c.open); err != nil {
		return nil, fmt.Errorf("cannot set up cluster %q: %w", cfg.Name, err)
	}
	c.config.Timeout, c.config.Lease, c.config.Replicas = c.timeout, c.lease, c.queue.CachedInfo().Config.Replicas
	c.setUp = func(ctx context.Context) error {
		again := &connection{nats: conn, js: js, config: c.config} // because c is in use
		return again.open(ctx)
	}
	return c, nil
}

// retryAtStart is retry for a member that does not know the cluster's timing yet. Servers fail for a while when they elect
// a leader, or create the same streams for another member.
func (c *connection) retryAtStart(ctx context.Context, try func(context.Context) error) error {
	return c.retryWith(ctx, timing{timeout: defaultTimeout, lease: openTimeout}, func(ctx context.Context) error {
		err := try(ctx)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.Code == 500 || errors.Is(err, nats.ErrNoResponders) ||
			errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
			return permanentError{fmt.Errorf("%w: JetStream is off, or refuses: %w", ErrUnavailable, err)}
		}
		return err
	})
}

// open makes one attempt. Each step is safe to repeat, so any member can finish what another began.
func (c *connection) open(ctx context.Context) (err error) {
	if c.queue, err = c.js.Stream(ctx, c.streamName("queue")); errors.Is(err, jetstream.ErrStreamNotFound) {
		c.queue, err = c.js.CreateStream(ctx, c.queueConfig())
	}
	if err != nil {
		return err
	}
	queue := c.queue.CachedInfo().Config
	if c.timing, err = storedTiming(c.config, queue); err != nil {
		return permanentError{err}
	}
	if c.leases, err = openBucket(ctx, c.js, c.streamName("leases"), c.lease, queue.Replicas); err != nil {
		return err
	}
	if c.sessions, err = openBucket(ctx, c.js, c.streamName("sessions"), 0, queue.Replicas); err != nil {
		return err
	}
	if err = c.upgrade(ctx, queue); err != nil {
		return err
	}
	if c.tickets, err = c.queue.Consumer(ctx, consumerName); errors.Is(err, jetstream.ErrConsumerNotFound) {
		// A work queue allows only one consumer, and this is version 1's. A node of that version then gets no tickets.
		if err := c.queue.DeleteConsumer(ctx, "nodes"); err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
			return err
		}
		c.tickets, err = c.queue.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: consumerName, AckWait: c.heartbeat(), MaxAckPending: -1, MaxWaiting: maxNodes,
		})
	}
	return err
}

func openBucket(ctx context.Context, js jetstream.JetStream, name string, ttl time.Duration, replicas int) (jetstream.KeyValue, error) {
	bucket, err := js.KeyValue(ctx, name)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		return js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, TTL: ttl, Replicas: replicas})
	}
	return bucket, err
}

func (c *connection) queueConfig() jetstream.StreamConfig {
	cfg := c.config
	t := timing{cmp.Or(cfg.Timeout, defaultTimeout), cmp.Or(cfg.Lease, defaultLease)}
	replicas := 1
	if c.nats.ConnectedClusterName() != "" {
		replicas = 3
	}
	queue := jetstream.StreamConfig{
		Name: c.streamName("queue"), Subjects: []string{c.queueSubject()}, Retention: jetstream.WorkQueuePolicy,
		Replicas: cmp.Or(cfg.Replicas, replicas),
		MaxAge:   t.timeout + 2*t.heartbeat(), // by then a live client has replaced its ticket
		Metadata: map[string]string{"version": version, "timeout": t.timeout.String(), "lease": t.lease.String()},
	}
	if queue.Replicas == 1 { // only then may a stream opt out of the server's syncing
		queue.PersistMode = jetstream.AsyncPersistMode // a lost ticket is replaced
	}
	return queue
}

// storedTiming reads the cluster's settings from its queue, and checks cfg against them.
func storedTiming(cfg Config, queue jetstream.StreamConfig) (timing, error) {
	if stored := queue.Metadata["version"]; stored != version && stored != version1 {
		return timing{}, checkVersion(stored)
	}
	timeout, err1 := time.ParseDuration(queue.Metadata["timeout"])
	lease, err2 := time.ParseDuration(queue.Metadata["lease"])
	if err := cmp.Or(err1, err2); err != nil {
		return timing{}, err
	}
	if cmp.Or(cfg.Timeout, timeout) != timeout || cmp.Or(cfg.Lease, lease) != lease || cmp.Or(cfg.Replicas, queue.Replicas) != queue.Replicas {
		return timing{}, fmt.Errorf("it exists with Timeout %v, Lease %v and Replicas %d: give the same values, or leave them zero", timeout, lease, queue.Replicas)
	}
	return timing{timeout, lease}, nil
}
