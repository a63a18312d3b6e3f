package actors

import (
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/dsh"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/hosted"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// hostConfig returns the part of c that is for the drivers.
func (c *Config) hostConfig() host.Config {
	return host.Config{
		Launch: c.Launch, Workspace: c.Workspace, Provider: c.Provider, Model: c.Model, ReasoningEffort: c.ReasoningEffort,
		MaxTokens: c.MaxTokens, Endpoint: c.Endpoint, Store: c.Store,
		InitializeTimeout: c.InitializeTimeout, RequestTimeout: c.RequestTimeout,
		Sandbox: c.Sandbox, NoSandbox: c.NoSandbox, KeepDaemons: c.KeepDaemons,
		OnApproval: c.OnApproval, OnQuestion: c.OnQuestion, OnRequest: c.OnRequest,
		TracerProvider: c.TracerProvider, MeterProvider: c.MeterProvider,
	}
}

func (c *Config) resolveHostConfig() error {
	resolved := c.hostConfig()
	err := resolved.Resolve()
	c.Launch, c.Workspace, c.Store, c.Sandbox = resolved.Launch, resolved.Workspace, resolved.Store, resolved.Sandbox
	return err
}

// InitializeParams returns the handshake that a resolved c calls for.
func (c Config) InitializeParams() wire.InitializeParams {
	return new(c.hostConfig()).InitializeParams()
}

// NewSandbox returns a sandbox like that of prompt's run under a resolved c, with env added. It keeps no daemons.
func (c Config) NewSandbox(prompt *messages.Prompt, env []string) (*sandbox.Sandbox, error) {
	return new(c.hostConfig()).NewSandbox(prompt, env)
}

// WorkRoots returns the folders that a remote caller's runs may work in under a resolved c, or nil if any will do.
// Call it before any run, since it follows symlinks, which agents can make.
func (c Config) WorkRoots() []string { return new(c.hostConfig()).WorkRoots() }

// drivers returns what makes a driver for each runtime that h launches.
func drivers(h *host.Host, maxCommands int) func() (driver.Runtime, error) {
	switch {
	case h.Launch.Plugin:
		return func() (driver.Runtime, error) { return dsh.New(h) }
	case h.Launch.Hosted:
		next := hosted.Runtimes(h, maxCommands)
		return func() (driver.Runtime, error) { return next(), nil }
	}
	return func() (driver.Runtime, error) { return stock.New(h) }
}
