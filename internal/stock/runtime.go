// Package stock drives any process that speaks the protocol. The driver of dsh builds on it.
package stock

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// The values of Runtime.resume.
const (
	supportUnknown = iota
	supportPresent
	supportAbsent
)

// A Runtime is a [driver.Runtime] that can do only what its process has said or shown.
type Runtime struct {
	Host        *host.Host
	noHandshake bool // a harness.Client sends the requests
	// Conn and announced are set by the handshake.
	Conn      driver.Conn
	announced wire.Capabilities
	// resume is learned from the first attempt, unless the process announces it.
	resume atomic.Int32
	holder *claim.Holder // nil unless the process writes logs of its own in a StateDir
}

// New returns a Runtime, which holds its conversations' claims if the Launch has a StateDir.
func New(h *host.Host, noHandshake bool) (*Runtime, error) {
	r := &Runtime{Host: h, noHandshake: noHandshake}
	if h.Launch.StateDir != "" {
		var err error
		if r.holder, err = claim.NewHolder(h.Launch.StateDir); err != nil {
			return nil, fmt.Errorf("state folder: %w", err)
		}
	}
	return r, nil
}

// Command implements [driver.Runtime].
func (r *Runtime) Command() *proc.Spec {
	l := r.Host.Launch
	spec := &proc.Spec{
		Command: l.Command, Args: l.Args, Dir: l.Dir, Env: l.Env, DropEnv: r.Host.HostOnly(),
		AddEnv:          append([]string{"DSH_CWD=" + r.Host.Cwd}, l.AddEnv...), // upstream's compositions read it
		KeepDescendants: r.Host.Sandbox.KeepDaemons,
	}
	if r.holder != nil {
		spec.Inherit = r.holder.File()
	}
	return spec
}

// Capabilities implements [driver.Runtime].
func (r *Runtime) Capabilities() wire.Capabilities {
	can := r.announced
	can.Resume = r.resume.Load() == supportPresent
	return can
}

// Assume records what the process can do. Only Start may call it.
func (r *Runtime) Assume(can wire.Capabilities) {
	if r.announced = can; can.Resume {
		r.resume.Store(supportPresent)
	}
}

// Session implements [driver.Runtime].
func (r *Runtime) Session(id string) driver.Session { return &Session{Runtime: r, ID: id} }

// Stored implements [driver.Runtime]. The protocol has no methods for it.
func (r *Runtime) Stored(context.Context, messages.StoreQuery) (messages.StoreReply, error) {
	return messages.StoreReply{}, driver.Unsupported("stored conversations")
}

// Close gives up the claims.
func (r *Runtime) Close() {
	if r.holder != nil {
		r.holder.Close()
	}
}
