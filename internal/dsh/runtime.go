// Package dsh drives the official dsh runtime, unedited, through a plugin. Its model calls
// go through a gateway in the host, and its tools are confined by the host's sandbox policy.
package dsh

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/gateway"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/internal/tempdir"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

const tempPrefix = "troupe-dsh-"

// A Runtime is a [driver.Runtime].
type Runtime struct {
	stock.Runtime
	patch   string
	dir     *tempdir.Dir // the process's, since dsh loads the .env that it finds there
	gateway *gateway.Gateway
	code    []string // set by Start: see findCode

	mu       sync.Mutex
	sessions map[string]*session // that have a sandbox; nil once the process has ended
}

// New prepares the plugin, the folder and the gateway of one process.
func New(h *host.Host) (_ *Runtime, err error) {
	if err := sandbox.CheckExternal(h.Agent(new(messages.Prompt)).Sandbox); err != nil {
		return nil, err
	}
	r := &Runtime{Runtime: stock.Runtime{Host: h}, sessions: map[string]*session{}}
	if r.patch, err = writePlugin(h.Launch.StateDir); err != nil {
		return nil, fmt.Errorf("dsh's home: %w", err)
	}
	parent := filepath.Dir(filepath.Dir(r.patch)) // in the home, where no agent can reach it
	tempdir.Sweep(parent, tempPrefix)
	if r.dir, err = tempdir.New(parent, tempPrefix); err != nil {
		return nil, fmt.Errorf("dsh's home: %w", err)
	}
	if r.gateway, err = gateway.Listen(h.Client); err != nil {
		r.dir.Remove()
		return nil, err
	}
	return r, nil
}

// Command implements [driver.Runtime].
func (r *Runtime) Command() *proc.Spec {
	spec, home := r.Runtime.Command(), r.Host.Launch.StateDir
	if filepath.Base(spec.Command) != spec.Command && !filepath.IsAbs(spec.Command) { // it is relative to the folder that is replaced
		spec.Command, _ = filepath.Abs(filepath.Join(spec.Dir, spec.Command))
	}
	spec.Args, spec.Dir = append(slices.Clone(spec.Args), "--patch", r.patch), r.dir.Path
	spec.DropEnv = slices.DeleteFunc(spec.DropEnv, func(name string) bool { return name == environ.BaseURL })
	spec.AddEnv = slices.Concat([]string{"PKG_NATIVE_CACHE_PATH=" + filepath.Join(home, "troupe")}, spec.AddEnv, []string{
		"DSH_HOME=" + home, "TMPDIR=" + r.dir.Path,
		environ.BaseURL + "=" + r.gateway.URL(), "DEEPSEEK_SEARCH_BASE_URL=" + r.gateway.URL(),
	})
	return spec
}

// Start implements [driver.Runtime].
func (r *Runtime) Start(ctx context.Context, conn driver.Conn) error {
	server, err := r.Initialize(ctx, conn)
	if err == nil && !server.Capabilities.Plugin {
		err = &messages.RPCError{Code: wire.CodeInternal, Message: "the plugin did not answer"}
	}
	if errors.Is(typed(err), errors.ErrUnsupported) { // dsh refused a setting, such as the reasoning effort
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	if driver.IsRefusal(err) {
		return fmt.Errorf("%w: this dsh cannot run Troupe's plugin (%w): use the version that package dsh installs, "+
			"or run it as a stock runtime, with Launch.Plugin false and DSH_HOME in Launch.AddEnv", errors.ErrUnsupported, err)
	}
	if err != nil {
		return err
	}
	r.Assume(wire.Capabilities{
		Resume: true, Cancel: true, Close: true, Flush: true, Approvals: true, Questions: true, WorkingDir: true, Plugin: true,
	})
	r.code, err = r.findCode(ctx)
	return err
}

// Session implements [driver.Runtime].
func (r *Runtime) Session(id string) driver.Session {
	return &session{Session: stock.Session{Runtime: &r.Runtime, ID: id}, runtime: r}
}

// track has Close free the session's sandbox. It reports false if Close has already been called.
func (r *Runtime) track(s *session) bool {
	r.mu.Lock()
	isOpen, earlier := r.sessions != nil, r.sessions[s.ID]
	if isOpen {
		r.sessions[s.ID] = s
	}
	r.mu.Unlock()
	if earlier != nil && earlier != s { // its actor panicked
		earlier.closeSandbox()
	}
	return isOpen
}

func (r *Runtime) forget(s *session) {
	s.closeSandbox()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[s.ID] == s {
		delete(r.sessions, s.ID)
	}
}

// Close implements [driver.Runtime].
func (r *Runtime) Close() {
	r.gateway.Close()
	r.mu.Lock()
	sessions := r.sessions
	r.sessions = nil
	r.mu.Unlock()
	for _, s := range sessions {
		s.closeSandbox()
	}
	r.dir.Remove()
}

// ask sends a request of the plugin's, and decodes its result.
func (r *Runtime) ask(ctx context.Context, method string, params, result any) error {
	response, err := r.Conn.Call(ctx, method, params)
	if err != nil {
		return typed(err)
	}
	if wire.Decode(response, result) != nil {
		return &messages.ProtocolError{Reason: "the plugin's result is malformed", Payload: response}
	}
	return nil
}

// refusals has the error that each of dsh's own stands for, by its name.
var refusals = map[string]error{
	"SessionPersistenceNotFoundError":   fmt.Errorf("%w: %w", messages.ErrSessionLost, store.ErrNotFound),
	"SessionPersistenceCorruptionError": messages.ErrSessionLost,
	"SessionFormatUnsupportedError":     messages.ErrSessionLost,
	"SessionAlreadyOwnedError":          messages.ErrSessionLocked,
	"SessionAlreadyExistsError":         fmt.Errorf("%w: %w", messages.ErrInvalid, store.ErrExists),
	"LlmError":                          errors.ErrUnsupported,
	"AttachmentError":                   messages.ErrInvalid,
}

// typed returns the error that a failed request stands for. The plugin puts the name of dsh's error before its message.
func typed(err error) error {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	if !ok {
		return err
	}
	switch name, message, _ := strings.Cut(refusal.Message, ": "); {
	case refusals[name] != nil:
		return fmt.Errorf("%s: %w", strings.TrimSuffix(message, "."), refusals[name])
	case strings.HasPrefix(name, "Session"):
		return fmt.Errorf("%s: %w", message, messages.ErrTryAgain)
	}
	return err
}
