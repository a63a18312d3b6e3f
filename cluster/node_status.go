package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

func (n *Node) status() NodeStatus {
	host, _ := os.Hostname()
	status := NodeStatus{
		ID: n.id, Host: host, PID: os.Getpid(), Model: n.config.Model, Capacity: cap(n.slots), Runs: len(n.slots),
		Draining: n.accepting.Err() != nil, SharedStore: n.config.Store != nil, Dsh: n.config.Launch.Plugin, Stats: n.harness.Stats(),
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	status.Unwell, status.Outcomes = n.problem(), maps.Clone(n.outcomes)
	if n.membership != nil {
		status.Sessions = len(n.membership.owned)
	}
	return status
}

// sendStatus waits for the Harness, which may be busy, so it needs a goroutine of its own.
func (n *Node) sendStatus(question *nats.Msg) {
	status, _ := json.Marshal(n.status()) // numbers and strings always marshal
	respond(question, status)
}

// problem says why the node is unwell, or is "". The caller holds n.mu.
func (n *Node) problem() string { return cmp.Or(n.startFailure, n.health.problem()) }

// Health returns nil while the node takes work, or would if it had a free slot. Otherwise
// the error says why it does not, and quotes no prompt, answer or credential.
func (n *Node) Health() error { return n.healthGiven(n.checkNATS()) }

func (n *Node) healthGiven(natsErr error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.ctx.Err() != nil:
		return errors.New("the node has stopped")
	case n.accepting.Err() != nil:
		return errors.New("the node is draining")
	case natsErr == nil && n.problem() != "":
		return errors.New("the node is unwell: " + n.problem())
	}
	return natsErr
}

var errCutOff = errors.New("the node is cut off from NATS")

// checkNATS returns an error unless the node is connected, and holds a lease that it can rely on.
func (n *Node) checkNATS() error {
	n.mu.Lock()
	m := n.membership
	n.mu.Unlock()
	result := make(chan error, 1)
	go func() { // a connection answers nothing while it waits for a silent server's handshake
		switch {
		case !n.conn.nats.IsConnected():
			result <- errCutOff
		case m == nil || !m.isConfirmed():
			result <- errors.New("the node has yet to renew its lease in JetStream")
		default:
			result <- nil
		}
	}()
	select {
	case err := <-result:
		return err
	case <-time.After(time.Second):
		return errCutOff
	}
}
