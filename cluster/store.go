package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/internal/keyed"
	"github.com/troupe/troupe/store"
)

const (
	storeFormat = "1"
	// storeTimeout is how long a Store tries a server that does not answer.
	storeTimeout = 5 * time.Second
	maxIDLength  = 240
)

// A Store is a [store.Store] in a cluster's JetStream, on as many servers as the
// cluster's other state. Give it to each node's Harness, as Config.Store.
//
// An append outlasts a power cut only if the servers sync every write. A stream
// cannot ask for that: set "sync_interval: always" in their jetstream block.
type Store struct {
	conn         *connection
	stream       jetstream.Stream
	id           string // its address, and its name as a lock's holder
	subscription *nats.Subscription

	localLocks keyed.Locks       // lets one Writer at a time contend with other Stores for a conversation
	writers    sync.Map          // conversation id → that *writer
	takenOver  recentMap[uint64] // a silent Store's id → the sequence at which this one took a lock from it
}

var _ store.Store = (*Store)(nil)

// OpenStore returns the store of the cluster on conn, and creates both if necessary. ctx bounds only the start.
func OpenStore(ctx context.Context, conn *nats.Conn, cfg Config) (*Store, error) {
	c, err := openCluster(ctx, conn, cfg)
	if err != nil {
		return nil, err
	}
	s := &Store{conn: c, id: rand.Text()[:12]}
	if err = c.retryAtStart(ctx, func(ctx context.Context) (err error) {
		s.stream, err = s.openStream(ctx)
		return err
	}); err != nil {
		return nil, fmt.Errorf("cannot set up the store of cluster %q: %w", c.config.Name, err)
	}
	c.timing = timing{timeout: storeTimeout, lease: storeTimeout}
	c.setUp = func(ctx context.Context) error {
		_, err := s.openStream(ctx)
		return err
	}
	if s.subscription, err = conn.Subscribe(c.holderSubject(s.id), s.receive); err != nil {
		return nil, err
	}
	return s, nil
}

// Close lets others take the locks that the Store still holds. Call it after closing
// the Harness. It leaves the NATS connection open, and may be called again.
func (s *Store) Close() error {
	_ = s.subscription.Unsubscribe() // it fails only if the subscription has already ended
	return nil
}

func (s *Store) openStream(ctx context.Context) (jetstream.Stream, error) {
	c := s.conn
	stream, err := c.js.Stream(ctx, c.streamName("store"))
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		// Direct reads stay off, because a replica that lags would answer them.
		stream, err = c.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: c.streamName("store"), Subjects: []string{c.logSubject("*"), c.indexSubject()},
			Replicas: c.config.Replicas, AllowRollup: true, Discard: jetstream.DiscardNew,
			// A Writer that outlives the stream must not meet its sequence again in the next one.
			FirstSeq: uint64(time.Now().UnixMicro()),
			Metadata: map[string]string{"format": storeFormat},
		})
	}
	if err != nil {
		return nil, err
	}
	if format := stream.CachedInfo().Config.Metadata["format"]; format != storeFormat {
		return nil, permanentError{fmt.Errorf("%w: store format %q, where this program knows %q", errors.ErrUnsupported, format, storeFormat)}
	}
	return stream, nil
}

// checkID keeps out ids that make no subject. A server drops a connection for one that is too long.
func checkID(id string) error {
	if id == "" || len(id) > maxIDLength {
		return fmt.Errorf("a conversation's id has 1 to %d characters", maxIDLength)
	}
	return nil
}
