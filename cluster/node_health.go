package cluster

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// minFreeBytes is the least free space that is not a full disk.
const minFreeBytes = 1 << 20

// diskIsFull is a variable for tests.
var diskIsFull = isFull

// watchHealth keeps n.health up to date until the node stops.
func (n *Node) watchHealth() {
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.advertiseWell(false)
	}()
	for logged := ""; n.ctx.Err() == nil; {
		problem := n.checkDisks()
		if problem != logged {
			n.logHealth(problem)
			logged = problem
		}
		alone := problem != "" && !n.anotherIsWell()
		n.mu.Lock()
		n.health.alone = alone
		n.mu.Unlock()
		wake(n.roomChanged) // a trial may be due

		select {
		case <-n.recheckHealth:
		case <-time.After(n.conn.heartbeat()):
		case <-n.ctx.Done():
		}
	}
}

// checkDisks measures the disks, and returns the node's problem.
func (n *Node) checkDisks() (problem string) {
	fullDisk := ""
	written := []string{n.config.Workspace, os.TempDir()}
	if n.config.Store == nil && n.config.Launch.StateDir != "" {
		written = append(written, n.config.Launch.StateDir)
	}
	for _, dir := range written {
		if diskIsFull(dir) {
			fullDisk = fmt.Sprintf("the disk of %s is full", dir)
			break
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.health.fullDisk = fullDisk
	n.advertiseWell(n.health.problem() == "" && n.membership != nil && n.room.Ready && n.accepting.Err() == nil)
	return n.health.problem()
}

// advertiseWell starts or stops answering anotherIsWell. The caller holds n.mu.
func (n *Node) advertiseWell(well bool) {
	if !well {
		_ = n.wellQuestions.Unsubscribe() // it accepts nil
		n.wellQuestions = nil
	} else if n.wellQuestions == nil {
		n.wellQuestions, _ = n.conn.nats.QueueSubscribe(n.conn.wellSubject(), queueGroup, func(msg *nats.Msg) { respond(msg, nil) })
	}
}

// anotherIsWell asks the nodes that are well. One of them answers, however many there are.
func (n *Node) anotherIsWell() bool {
	ctx, cancel := context.WithTimeout(n.ctx, 2*n.conn.heartbeat())
	defer cancel()
	_, err := n.conn.nats.RequestMsgWithContext(ctx, newMsg(n.conn.wellSubject()))
	return err == nil
}

func (n *Node) logHealth(problem string) {
	if problem == "" {
		n.log.Info("node is well again")
	} else {
		n.log.Warn("node is unwell, and leaves the work to others", zap.String("cause", problem))
	}
}

// refuseIfFull returns the error for a run that must not start, because a disk is full.
func (n *Node) refuseIfFull() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.health.fullDisk == "" {
		return nil
	}
	return fmt.Errorf("node %s: %s: %w", n.id, n.health.fullDisk, harness.ErrTryAgain)
}

// endUselessTrial lets the node take another trial run, if this one cannot show whether the fault is over.
func (n *Node) endUselessTrial(c *nodeCall, req messages.CallRequest) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.health.trial == c.id && !n.health.isTestedBy(req) {
		n.health.end(c.id)
		wake(n.roomChanged)
	}
}

func (n *Node) reportRun(req messages.CallRequest, err error, began time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.health.fault
	if n.health.report(req, err, began, time.Now()); err != nil || n.health.fault != before {
		wake(n.recheckHealth)
	}
	if n.health.fault != "" {
		n.advertiseWell(false) // at once, or the node might answer its own question about this run
	}
}
