package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
)

// A Node serves a Harness to a cluster. It is safe for concurrent use.
type Node struct {
	fabric  *fabric
	harness *harness.Harness
	id      string
	log     *zap.Logger
	slots   chan struct{} // a token for each run that it has promised to take

	life   context.Context // ends when the node must stop its work
	stop   context.CancelCauseFunc
	intake context.Context // ends first, when it takes no more
	drain  context.CancelFunc
	done   chan struct{}

	mu    sync.Mutex
	term  *term // nil between two leases
	calls map[string]*call
	quiet chan struct{} // closed while there is no call
}

// A term is a node's time under one lease. Nothing that began in it goes on in the next.
type term struct {
	*lease
	ctx      context.Context
	end      context.CancelCauseFunc
	work     sync.WaitGroup  // added to under Node.mu, while this is Node.term
	sessions map[string]deed // those that the harness may hold open; under Node.mu
}

var errNodeClosed = errors.New("was closed")

// Serve starts h's runtimes, joins the cluster, and serves in the background
// until Shutdown or Close. ctx bounds only the start.
//
// The node counts on all of h's capacity. It closes neither h nor conn, which
// should reconnect for ever: see [nats.MaxReconnects].
func Serve(ctx context.Context, conn *nats.Conn, h *harness.Harness, cfg Config) (*Node, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	if h == nil {
		return nil, errors.New("the Harness is nil")
	}
	f, err := weave(ctx, conn, cfg)
	if err != nil {
		return nil, err
	}
	// A node that cannot launch its runtime would fail work faster than the others do it.
	if err := h.Start(ctx); err != nil {
		return nil, err
	}
	n := &Node{
		fabric: f, harness: h, id: rand.Text()[:12], slots: make(chan struct{}, h.Capacity()),
		done: make(chan struct{}), calls: map[string]*call{}, quiet: make(chan struct{}),
	}
	n.log = cfg.Logger.With(zap.String("node", n.id))
	close(n.quiet)
	n.life, n.stop = context.WithCancelCause(context.Background())
	n.intake, n.drain = context.WithCancel(n.life)

	requests, err := conn.Subscribe(f.nodeSubject(n.id+".*"), n.receive)
	if err != nil {
		return nil, err
	}
	t, err := n.join(ctx)
	if err != nil {
		_ = requests.Unsubscribe()
		return nil, err
	}
	go n.live(t, requests)
	return n, nil
}

// ID returns the name that the node has in logs, errors and [NodeStatus].
func (n *Node) ID() string { return n.id }

// Shutdown drains the node: it takes no more work, and waits until what it took
// has ended or ctx has. Then it closes. It returns ctx's error if it cut any short.
func (n *Node) Shutdown(ctx context.Context) error {
	n.mu.Lock()
	n.drain()
	quiet := n.quiet
	n.mu.Unlock()
	var cut error
	select {
	case <-quiet:
	case <-ctx.Done():
		if len(n.slots) > 0 {
			cut = ctx.Err()
		}
	}
	return cmp.Or(n.Close(), cut)
}

// Close fails the node's runs with [ErrNodeLost], closes its sessions and gives up
// its lease, so that they can resume elsewhere at once. It may be called again.
// If the node had stopped by itself, Close says why.
func (n *Node) Close() error {
	n.stop(errNodeClosed)
	<-n.done
	if cause := context.Cause(n.life); !errors.Is(cause, errNodeClosed) {
		return fmt.Errorf("node %s stopped: %w", n.id, cause)
	}
	return nil
}

// Done is closed once the node has stopped, which it does by itself when it finds
// its connection or its Harness closed.
func (n *Node) Done() <-chan struct{} { return n.done }

// live serves one term after another, until the node stops.
func (n *Node) live(t *term, requests *nats.Subscription) {
	for t != nil {
		cause := t.keep(t.ctx, n.status)
		if errors.Is(cause, ErrUnavailable) {
			n.stop(fmt.Errorf("%w: %w", cause, nats.ErrConnectionClosed))
		}
		if errors.Is(cause, errLeaseLost) {
			n.log.Warn("node lost its lease, and stops its work")
		}
		n.leave(t, cause)
		t = n.rejoin()
	}

	n.mu.Lock()
	quiet := n.quiet
	n.mu.Unlock()
	select { // for the clients to fetch their outcomes
	case <-quiet:
	case <-time.After(n.fabric.beat()):
	}
	_ = requests.Unsubscribe()
	n.forgetAll()
	n.log.Info("node left")
	close(n.done)
}

// join takes a new lease, and starts to take work under it.
func (n *Node) join(ctx context.Context) (*term, error) {
	t := &term{sessions: map[string]deed{}}
	t.lease = &lease{fabric: n.fabric, id: n.id + "." + rand.Text()[:12]}
	if err := t.persist(ctx, func(ctx context.Context) error { return t.renew(ctx, n.status()) }); err != nil {
		return nil, fmt.Errorf("cannot take a lease: %w", err)
	}
	t.ctx, t.end = context.WithCancelCause(n.life)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.term = t
	t.work.Go(func() { n.pull(t) })
	n.log.Info("node joined", zap.Int("capacity", cap(n.slots)))
	return t, nil
}

// rejoin tries to join until it has, or the node has stopped.
func (n *Node) rejoin() *term {
	for n.life.Err() == nil {
		t, err := n.join(n.life)
		if err == nil {
			return t
		}
		if n.fabric.conn.IsClosed() {
			n.stop(err)
		} else if n.life.Err() == nil {
			n.log.Warn("node cannot join yet", zap.Error(err))
		}
	}
	return nil
}

// leave stops a term's work and closes its sessions. Only then does it give up the lease.
func (n *Node) leave(t *term, cause error) {
	t.end(cause)
	n.mu.Lock()
	n.term = nil
	n.mu.Unlock()
	t.work.Wait()

	// Closing goes on in the harness if we stop waiting. Until it is over, the
	// session's claim in the state folder keeps a second writer out.
	ctx, cancel := context.WithTimeout(context.Background(), t.timeout)
	defer cancel()
	var closing sync.WaitGroup
	for id := range t.sessions {
		closing.Go(func() { _ = n.harness.Session(id).Close(ctx) })
	}
	closing.Wait()

	if t.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(context.Background(), t.timeout)
		defer cancel()
		t.disown(ctx)
		_, _ = t.leases.Put(ctx, t.id, fence) // failing that, it expires
	}
}

func (n *Node) status() NodeStatus {
	host, _ := os.Hostname()
	status := NodeStatus{
		ID: n.id, Host: host, PID: os.Getpid(), Capacity: cap(n.slots), Runs: len(n.slots),
		Draining: n.intake.Err() != nil, Stats: n.harness.Stats(),
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.term != nil {
		status.Sessions = len(n.term.sessions)
	}
	return status
}
