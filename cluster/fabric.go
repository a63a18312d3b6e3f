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

// A fabric is one cluster's share of NATS: its subjects, its queue and its two buckets.
type fabric struct {
	timing
	conn   *nats.Conn
	prefix string

	queue    jetstream.Stream   // tickets
	tickets  jetstream.Consumer // all nodes pull from it
	leases   jetstream.KeyValue // lease id → lease, until it expires
	sessions jetstream.KeyValue // encoded session id → deed
}

func (f *fabric) queueSubject() string               { return f.prefix + "queue" }
func (f *fabric) clientSubject(client string) string { return f.prefix + "client." + client }
func (f *fabric) nodeSubject(leaseID string) string  { return f.prefix + "node." + leaseID }

const (
	setupTimeout = 30 * time.Second
	maxNodes     = 16384 // each has one pull waiting
)

// weave finds the cluster that a resolved cfg names, or creates it.
func weave(ctx context.Context, conn *nats.Conn, cfg Config) (*fabric, error) {
	if conn == nil {
		return nil, errors.New("the NATS connection is nil")
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	f := &fabric{conn: conn, prefix: "troupe." + cfg.Name + "."}
	// Servers that are electing a leader, or creating the same for someone else, fail for a while.
	f.timing = timing{timeout: defaultTimeout, lease: setupTimeout}
	var agreed timing
	err = f.persist(ctx, func(ctx context.Context) (err error) {
		agreed, err = f.create(ctx, js, cfg)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.Code == 500 || errors.Is(err, nats.ErrNoResponders) ||
			errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
			return final{fmt.Errorf("%w: JetStream is off, or refuses: %w", ErrUnavailable, err)}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot set up cluster %q: %w", cfg.Name, err)
	}
	f.timing = agreed
	return f, nil
}

func (f *fabric) create(ctx context.Context, js jetstream.JetStream, cfg Config) (t timing, err error) {
	name := "troupe_" + cfg.Name
	if f.queue, err = js.Stream(ctx, name+"_queue"); errors.Is(err, jetstream.ErrStreamNotFound) {
		f.queue, err = js.CreateStream(ctx, f.queueConfig(name+"_queue", cfg))
	}
	if err != nil {
		return t, err
	}
	queue := f.queue.CachedInfo().Config
	if t, err = agree(cfg, queue); err != nil {
		return t, final{err}
	}

	if f.tickets, err = f.queue.Consumer(ctx, "nodes"); errors.Is(err, jetstream.ErrConsumerNotFound) {
		f.tickets, err = f.queue.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable: "nodes", AckWait: t.beat(), MaxAckPending: -1, MaxWaiting: maxNodes,
		})
	}
	bucket := func(name string, ttl time.Duration) (kv jetstream.KeyValue, err error) {
		if kv, err = js.KeyValue(ctx, name); errors.Is(err, jetstream.ErrBucketNotFound) {
			return js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, TTL: ttl, Replicas: queue.Replicas})
		}
		return kv, err
	}
	if err == nil {
		f.leases, err = bucket(name+"_leases", t.lease)
	}
	if err == nil {
		f.sessions, err = bucket(name+"_sessions", 0)
	}
	return t, err
}

func (f *fabric) queueConfig(name string, cfg Config) jetstream.StreamConfig {
	t := timing{cmp.Or(cfg.Timeout, defaultTimeout), cmp.Or(cfg.Lease, defaultLease)}
	replicas := 1
	if f.conn.ConnectedClusterName() != "" {
		replicas = 3
	}
	return jetstream.StreamConfig{
		Name: name, Subjects: []string{f.queueSubject()}, Retention: jetstream.WorkQueuePolicy,
		Replicas: cmp.Or(cfg.Replicas, replicas),
		MaxAge:   t.timeout + 2*t.beat(), // by then a live client has replaced its ticket
		Metadata: map[string]string{"version": version, "timeout": t.timeout.String(), "lease": t.lease.String()},
	}
}

// agree reads the cluster's settings from its queue, and checks cfg against them.
func agree(cfg Config, queue jetstream.StreamConfig) (timing, error) {
	timeout, err1 := time.ParseDuration(queue.Metadata["timeout"])
	lease, err2 := time.ParseDuration(queue.Metadata["lease"])
	if err := cmp.Or(checkVersion(queue.Metadata["version"]), err1, err2); err != nil {
		return timing{}, err
	}
	if cmp.Or(cfg.Timeout, timeout) != timeout || cmp.Or(cfg.Lease, lease) != lease || cmp.Or(cfg.Replicas, queue.Replicas) != queue.Replicas {
		return timing{}, fmt.Errorf("it exists with Timeout %v, Lease %v and Replicas %d: agree, or leave those zero", timeout, lease, queue.Replicas)
	}
	return timing{timeout, lease}, nil
}

// A final error is one that trying again would not cure.
type final struct{ error }

// persist calls try, which uses JetStream, until it succeeds. After a lease's
// length it gives up with [ErrUnavailable].
func (f *fabric) persist(ctx context.Context, try func(context.Context) error) error {
	began := time.Now()
	for patience := 2 * f.beat(); ; patience += f.beat() {
		attempt, cancel := context.WithTimeout(ctx, min(patience, f.timeout))
		err := try(attempt)
		cancel()
		verdict, isFinal := errors.AsType[final](err)
		switch {
		case err == nil:
			return nil
		case isFinal:
			return verdict.error
		case ctx.Err() != nil:
			return ctx.Err()
		case f.conn.IsClosed() || time.Since(began) > f.lease:
			return fmt.Errorf("%w: %s", ErrUnavailable, err.Error()) // not wrapped: an attempt's deadline is not the caller's
		}
		sleep(ctx, f.pause())
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
