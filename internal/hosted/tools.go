package hosted

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/wire"
)

// A toolService runs the tools of one process's sessions. It is safe for concurrent use.
//
// A Session stops and closes its own workspace. The table is the process's
// so that all of them can be closed when it exits, before any run is told.
type toolService struct {
	host     *host.Host
	commands *commandSlots

	mu         sync.Mutex
	workspaces map[string]*tool.Workspace // by root session; nil once the process has exited
	closing    sync.WaitGroup             // workspaces that have left the table
}

func newToolService(h *host.Host, commands *commandSlots) *toolService {
	return &toolService{host: h, commands: commands, workspaces: map[string]*tool.Workspace{}}
}

// list is the service for [wire.MethodTools].
func (s *toolService) list(context.Context, scope, *driver.Incoming) (any, error) {
	return struct {
		Tools     []*tool.Tool `json:"tools"`
		ReadOnly  bool         `json:"readOnly"`
		NoSandbox bool         `json:"noSandbox"`
	}{tool.Builtin(), s.host.Sandbox.ReadOnly, s.host.NoSandbox}, nil
}

// call is the service for [wire.MethodTool].
func (s *toolService) call(ctx context.Context, scope scope, in *driver.Incoming) (any, error) {
	var call tool.Call
	if err := wire.Decode(in.Params, &call); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(tool.Builtin(), func(t *tool.Tool) bool { return t.Name == call.Name })
	if i < 0 || scope.agent == nil || scope.agent.Listed != nil && !scope.agent.Listed.HasBuiltin(call.Name) {
		return nil, fmt.Errorf("unknown tool %q", call.Name)
	}
	if call.Name == "bash" {
		release, err := s.commands.take(ctx, scope.agent.Tenant)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	workspace, err := s.workspace(ctx, scope, &call)
	if err != nil {
		return nil, err
	}
	return tool.Builtin()[i].Run(ctx, workspace, &call)
}

// workspace returns a root session's Workspace, which its first tool call creates.
func (s *toolService) workspace(ctx context.Context, scope scope, call *tool.Call) (*tool.Workspace, error) {
	session, opts := scope.session, scope.agent.Sandbox
	opts.Policy.ReadOnly = opts.Policy.ReadOnly || call.ReadOnly
	s.closeIf(session, func(w *tool.Workspace) bool { return !w.Has(opts) }) // an earlier agent's
	dir, err := s.host.WorkingDir(call.Dir)                                  // a resumed session's comes from its log, and has not been checked
	if err != nil {
		return nil, fmt.Errorf("working directory: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A Session ends ctx before it closes its workspace, so a late call cannot create another.
	if ctx.Err() != nil || session == "" || s.workspaces == nil {
		return nil, errors.New("the session's work has been stopped")
	}
	if s.workspaces[session] == nil {
		s.workspaces[session] = tool.NewWorkspace(opts, dir)
	}
	return s.workspaces[session], nil
}

// stop ends the processes that a session's commands left running, and waits for that.
func (s *toolService) stop(session string) {
	s.mu.Lock()
	workspace := s.workspaces[session]
	s.mu.Unlock()
	if workspace != nil {
		workspace.StopProcesses()
	}
}

// close is stop, and also removes the session's private folders.
func (s *toolService) close(session string) {
	s.closeIf(session, func(*tool.Workspace) bool { return true })
}

func (s *toolService) closeIf(session string, should func(*tool.Workspace) bool) {
	s.mu.Lock()
	workspace := s.workspaces[session]
	closing := workspace != nil && should(workspace)
	if closing {
		delete(s.workspaces, session)
		s.closing.Add(1)
	}
	s.mu.Unlock()
	if closing {
		defer s.closing.Done()
		workspace.Close()
	}
}

// closeAll closes every workspace, and refuses new ones.
func (s *toolService) closeAll() {
	s.mu.Lock()
	for workspace := range maps.Values(s.workspaces) {
		s.closing.Go(workspace.Close)
	}
	s.workspaces = nil
	s.mu.Unlock()
	s.closing.Wait()
}
