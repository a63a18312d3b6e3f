package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

var errHarnessEnded = errors.New("its Harness ended")

// watchRoom keeps n.room up to date until the node stops. It stops the node when the Harness ends.
func (n *Node) watchRoom() {
	for n.ctx.Err() == nil {
		rooms := harness.BackendOf(n.harness).Room()
		for room, err := range rooms.All(n.ctx) {
			if err != nil {
				// A subscription also ends if its backlog overflows. Then the Harness is fine, and we subscribe again.
				n.checkHarness(err)
				break
			}
			n.mu.Lock()
			readyChanged := n.room.Ready != room.Ready
			n.room = room
			n.mu.Unlock()
			wake(n.roomChanged)
			if readyChanged {
				wake(n.recheckHealth)
			}
		}
		rooms.Close()
	}
}

// checkHarness follows up on a result from the Harness. It stops the node if the Harness
// has ended, and otherwise returns its room. It asks, because n.room may lag behind that result.
func (n *Node) checkHarness(result error) messages.Room {
	if n.ctx.Err() != nil {
		return messages.Room{}
	}
	rooms := harness.BackendOf(n.harness).Room()
	defer rooms.Close()
	// A Harness that is ending may still report its last room, so read on to see the end.
	var room messages.Room
	next, ok, err := rooms.TryNext()
	for ; ok; next, ok, err = rooms.TryNext() {
		room = next
	}
	if err == nil && errors.Is(result, harness.ErrClosed) {
		err = harness.ErrClosed // it is shutting down, and takes no more runs
	}
	if err != nil {
		n.stop(fmt.Errorf("%w: %w", errHarnessEnded, err))
	}
	return room
}

// hasRoom reports whether the node wants one more run, and would start it at once. The caller holds n.mu.
func (n *Node) hasRoom() bool {
	return n.room.Ready && len(n.slots) < n.room.Runs && n.health.takesWork(time.Now())
}

// waitForRoom reports whether the node had room before ctx ended. It reserves
// nothing, so that a run of a session that the node owns can take the slot first.
func (n *Node) waitForRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		n.mu.Lock()
		hasRoom, ready := n.hasRoom(), n.room.Ready
		n.mu.Unlock()
		if hasRoom {
			return true
		}
		if !ready {
			n.startRuntimes(ctx)
		}
		select {
		case <-n.roomChanged:
		case <-ctx.Done():
		}
	}
	return false
}

// startRuntimes has the Harness try to start until a runtime is ready. Meanwhile the
// node takes no work, because it would fail that work faster than other nodes can do it.
func (n *Node) startRuntimes(ctx context.Context) {
	defer n.setStartFailure("")
	for warned := false; ; {
		err := n.harness.Start(ctx) // waits out the backoff
		if n.checkHarness(err).Ready || ctx.Err() != nil || n.ctx.Err() != nil {
			return
		}
		if err != nil && !warned {
			warned = true
			n.setStartFailure(fmt.Sprintf("its runtime cannot start (%s)", harness.ErrorKind(err)))
			n.log.Warn("node takes no work until its runtime starts", zap.String("cause", harness.ErrorKind(err)))
		}
	}
}

func (n *Node) setStartFailure(why string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.startFailure = why
}

func (n *Node) releaseSlot(c *nodeCall) {
	n.mu.Lock()
	n.health.end(c.id)
	n.mu.Unlock()
	<-n.slots
	wake(n.roomChanged)
}
