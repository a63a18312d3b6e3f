// Package runtimes chooses the driver that a Launch needs.
package runtimes

import (
	"fmt"

	"github.com/troupe/troupe/internal/agent"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/dsh"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
)

type factory struct {
	*host.Host
	newBundled func() *agent.Runtime
}

// For returns what makes the drivers of h's runtimes.
func For(h *host.Host) driver.Factory { return factory{h, agent.Runtimes(h)} }

// Default is like [For], for a host that has only a Launch and default settings.
func Default(launch messages.Launch) (driver.Factory, error) {
	h := &host.Host{Launch: launch}
	if err := h.Resolve(model.Options{}); err != nil {
		return nil, err
	}
	return For(h), nil
}

func (f factory) New(noHandshake bool) (driver.Runtime, error) {
	if f.Launch.Hosted {
		return f.newBundled(), nil
	}
	if _, err := host.ExistingDir(f.Cwd); err != nil {
		return nil, fmt.Errorf("workspace: %w", err)
	}
	if f.Launch.Plugin {
		return dsh.New(f.Host)
	}
	return stock.New(f.Host, noHandshake)
}

func (f factory) ModelStats() messages.ModelStats { return f.Client.Stats() }

func (f factory) CloseIdleConnections() { f.Client.CloseIdleConnections() }
