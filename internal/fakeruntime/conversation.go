package fakeruntime

import (
	"context"
	"sync"

	"github.com/troupe/troupe/wire"
)

// A conversation is a root session and its subagents.
type conversation struct {
	*server
	root     *session
	dir      string
	hadAgent bool
	log      log

	// These belong to the latest prompt. Sessions look them up at each step, so they bind every subagent.
	settings  wire.RunSettings
	tools     []tool
	answer    answerProgress
	subagents map[*session]bool // that have been started since, and have not finished

	ctx     context.Context // of the sessions' work, until the next cancel
	stop    context.CancelFunc
	working sync.WaitGroup
}

func newConversation(s *server, id string) *conversation {
	c := &conversation{server: s, dir: s.defaults.Cwd}
	c.root = newSession(c, id, nil)
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

func (c *conversation) waitsForSubagents() bool { return len(c.subagents) > 0 && !c.settings.FirstIdle }

// cancel stops the model, the tools and the subagents, and stores what they did.
func (c *conversation) cancel() error {
	c.stop()
	c.await(c.working.Wait)
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c.flush()
}
