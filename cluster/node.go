package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// A Node serves a Harness to a cluster. It is safe for concurrent use.
type Node struct {
	conn          *connection
	harness       *harness.Harness
	config        harness.Config // the Harness's
	id            string
	log           *zap.Logger
	slots         chan struct{}      // holds a token for each slot in use
	roomChanged   chan struct{}      // wakes waitForRoom when room changes or a slot is freed
	recheckHealth chan struct{}      // wakes watchHealth
	wellQuestions *nats.Subscription // answers the other nodes while this one is well; guarded by mu

	histories      recentMap[struct{}] // the sessions that have had a history here, in case NATS loses its data
	clusterCreated time.Time           // when the queue was created, which shows such a loss

	ctx       context.Context // ends when the node must stop its work
	stop      context.CancelCauseFunc
	accepting context.Context // ends with ctx, or earlier at Shutdown
	drain     context.CancelFunc
	done      chan struct{}

	mu           sync.Mutex
	membership   *membership   // nil between two leases
	room         messages.Room // the Harness's latest report
	health       health
	startFailure string         // why no runtime starts, or ""
	outcomes     map[string]int // as in NodeStatus
	calls        map[string]*nodeCall
	idle         chan struct{} // closed while there is no call
}

var errNodeClosed = errors.New("was closed")

// Serve starts h's runtimes, joins the cluster, and serves in the background
// until Shutdown or Close. ctx bounds only the start.
//
// If h was given a Config.Store, all nodes must share that store, and any of them
// runs any turn. Otherwise a session stays with the node that first ran it. A node
// that differs in this from those in the cluster gets [errors.ErrUnsupported].
//
// If h has a Config.MeterProvider, the node adds its own metrics to it.
//
// The node counts on all of h's capacity. It closes neither h nor conn, which
// should reconnect for ever: see [nats.MaxReconnects].
func Serve(ctx context.Context, conn *nats.Conn, h *harness.Harness, cfg Config) (*Node, error) {
	if h == nil {
		return nil, errors.New("the Harness is nil")
	}
	c, err := openCluster(ctx, conn, cfg)
	if err != nil {
		return nil, err
	}
	// Start before joining, so that a node whose runtime cannot launch never gets work.
	if err := h.Start(ctx); err != nil {
		return nil, err
	}
	n := &Node{
		conn: c, harness: h, config: harness.BackendOf(h).Config(), id: newNodeID(), clusterCreated: c.queue.CachedInfo().Created,
		slots: make(chan struct{}, h.Capacity()), roomChanged: make(chan struct{}, 1), recheckHealth: make(chan struct{}, 1),
		done: make(chan struct{}), outcomes: map[string]int{}, calls: map[string]*nodeCall{}, idle: make(chan struct{}),
	}
	n.log = c.config.Logger.With(zap.String("node", n.id))
	close(n.idle)
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	n.accepting, n.drain = context.WithCancel(n.ctx)

	n.checkDisks()
	metrics, err := n.registerMetrics()
	if err != nil {
		return nil, err
	}
	unsubscribe, err := n.subscribe()
	if err != nil {
		return nil, errors.Join(err, metrics.Unregister())
	}
	release := func() { unsubscribe(); _ = metrics.Unregister() }
	m, err := n.join(ctx)
	if err != nil {
		release()
		return nil, err
	}
	go n.serve(m, release)
	return n, nil
}

// subscribe listens at the node's own addresses, and at the one that all nodes share.
func (n *Node) subscribe() (unsubscribe func(), err error) {
	own, err := n.conn.nats.Subscribe(n.conn.nodeSubject(n.id+".*"), n.receive)
	if err != nil {
		return nil, err
	}
	shared, err := n.conn.nats.QueueSubscribe(n.conn.nodeSubject(anyLease), queueGroup, n.receive)
	if err != nil {
		return nil, errors.Join(err, own.Unsubscribe())
	}
	return func() { _, _ = own.Unsubscribe(), shared.Unsubscribe() }, nil
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9-].*`)

// newNodeID begins with the machine's name, so that a result says where it ran after the node has gone.
func newNodeID() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%.40s-%.8s", cmp.Or(notInID.ReplaceAllString(host, ""), "node"), rand.Text())
}

// ID returns the name that the node has in logs, errors, results and [NodeStatus].
func (n *Node) ID() string { return n.id }

// Shutdown drains the node: it takes no more work, and waits until its runs or ctx
// have ended. Then it closes. It returns ctx's error if it cut any run short.
func (n *Node) Shutdown(ctx context.Context) error {
	n.mu.Lock()
	n.drain()
	idle := n.idle
	n.mu.Unlock()
	var cutShort error
	select {
	case <-idle:
	case <-ctx.Done():
		if len(n.slots) > 0 {
			cutShort = ctx.Err()
		}
	}
	if err := n.Close(); err != nil {
		return err
	}
	return cutShort
}

// Close fails the node's runs with [ErrNodeLost], closes the sessions that it owns and
// gives up its lease, so that they can resume elsewhere at once. It may be called again.
// If the node had stopped by itself, Close returns an error that wraps the cause.
func (n *Node) Close() error {
	n.stop(errNodeClosed)
	<-n.done
	if cause := context.Cause(n.ctx); !errors.Is(cause, errNodeClosed) {
		return fmt.Errorf("node %s stopped: %w", n.id, cause)
	}
	return nil
}

// Done is closed once the node has stopped. It stops by itself when its connection
// is closed, or when its Harness is closed or has spent its restart budget.
func (n *Node) Done() <-chan struct{} { return n.done }

// serve holds one lease after another, until the node stops.
func (n *Node) serve(m *membership, release func()) {
	var watching sync.WaitGroup
	watching.Go(n.watchRoom)
	watching.Go(n.watchHealth)
	for m != nil {
		cause := m.keepRenewing(m.ctx, n.status)
		if errors.Is(cause, errConnectionClosed) {
			n.stop(cause)
		}
		if errors.Is(cause, errLeaseLost) {
			n.log.Warn("node lost its lease, and stops its work")
		}
		n.leave(m, cause)
		m = n.rejoin()
	}
	watching.Wait()

	n.mu.Lock()
	idle := n.idle
	n.mu.Unlock()
	select { // give the clients time to read their outcomes
	case <-idle:
	case <-time.After(n.conn.heartbeat()):
	}
	release()
	n.endAllCalls()
	n.logLeft(context.Cause(n.ctx))
	close(n.done)
}

func (n *Node) logLeft(cause error) {
	switch {
	case errors.Is(cause, errNodeClosed):
		n.log.Info("node left")
	case errors.Is(cause, errHarnessEnded):
		// Only the kind is logged: the text has the runtime's stderr, which may quote a prompt.
		n.log.Error("node left, because its Harness ended", zap.String("cause", harness.ErrorKind(cause)))
	default:
		n.log.Error("node left", zap.Error(cause))
	}
}
