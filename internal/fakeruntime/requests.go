package fakeruntime

import (
	"fmt"
	"path/filepath"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// A sessionRequest is [wire.SessionParams], with blocks that can be read.
type sessionRequest struct {
	ID       string           `json:"sessionId"`
	Content  []model.Block    `json:"contentBlocks"`
	Path     string           `json:"path"`
	Settings wire.RunSettings `json:"settings"`
}

var sessionMethods = map[string]func(*server, sessionRequest) (any, error){
	wire.MethodPrompt: (*server).prompt,
	wire.MethodSteer:  (*server).steer,
	wire.MethodResume: (*server).resume,
	wire.MethodSetDir: (*server).setDir,
	wire.MethodCancel: ifOpen((*conversation).cancel),
	wire.MethodFlush:  ifOpen((*conversation).flush),
	wire.MethodClose:  (*server).closeSession,
}

// ifOpen makes a method that does nothing to a conversation that is not open.
func ifOpen(do func(*conversation) error) func(*server, sessionRequest) (any, error) {
	return func(s *server, r sessionRequest) (any, error) {
		if c := s.conversations[r.ID]; c != nil {
			return object{}, do(c)
		}
		return object{}, nil
	}
}

func (s *server) prompt(r sessionRequest) (any, error) {
	c := s.open(r.ID)
	if c.hadAgent && r.Settings.Agent == nil {
		return nil, fmt.Errorf("session %q needs an agent", r.ID)
	}
	tools, err := s.toolsFor(r.Settings.Agent)
	if err != nil {
		return nil, err
	}
	r.Settings.Approvals = r.Settings.Approvals || s.defaults.ApprovalRequests
	r.Settings.Questions = r.Settings.Questions || s.defaults.Capabilities.UserQuestions
	c.settings, c.tools, c.answer, c.hadAgent = r.Settings, tools, answerProgress{}, r.Settings.Agent != nil
	c.subagents = map[*session]bool{}

	m := userMessage(object{"kind": "user"}, r.Content...)
	c.root.deliver(&c.root.nextTurn, m)
	return object{"messageId": m.ID}, nil
}

// steer never starts a turn that the run would not wait for.
func (s *server) steer(r sessionRequest) (any, error) {
	c := s.conversations[r.ID]
	accepted := c != nil && (c.root.running || c.waitsForSubagents())
	if accepted {
		c.root.deliver(&c.root.nextStep, userMessage(object{"kind": "user"}, r.Content...))
	}
	return wire.SteerResult{Accepted: accepted}, nil
}

func (s *server) resume(r sessionRequest) (any, error) {
	if s.conversations[r.ID] != nil {
		return nil, fmt.Errorf("session %q is already open", r.ID)
	}
	c := s.open(r.ID)
	if err := c.load(); err != nil {
		s.close(r.ID)
		return nil, err
	}
	return object{"hadAgent": c.hadAgent}, nil
}

func (s *server) setDir(r sessionRequest) (any, error) {
	dir := filepath.Clean(r.Path)
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(s.defaults.Cwd, dir)
	}
	if c := s.open(r.ID); c.dir != dir {
		if err := c.cancel(); err != nil {
			return nil, err
		}
		c.dir = dir
	}
	return object{"cwd": dir}, nil
}

func (s *server) closeSession(r sessionRequest) (any, error) {
	s.close(r.ID)
	return object{}, nil
}

// open returns a conversation, which starts from nothing if it is not open.
func (s *server) open(id string) *conversation {
	if s.conversations[id] == nil {
		s.conversations[id] = newConversation(s, id)
	}
	return s.conversations[id]
}

func (s *server) close(id string) {
	if c := s.conversations[id]; c != nil {
		_ = c.cancel() // the host knows if its store has failed
		delete(s.conversations, id)
	}
}
