package dsh

import (
	"context"
	"os"
	"testing"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

// The actors never close the session of a one-shot run that was cancelled before it began.
func TestASessionThatNeverOpensIsNotKept(t *testing.T) {
	r := &Runtime{sessions: map[string]*session{}}
	r.Session("unused")
	must.Equal(t, len(r.sessions), 0)
}

// An agreeable process answers every request at once.
type agreeable struct{ driver.Conn }

func (agreeable) Send(_ context.Context, _ string, _ any, done func([]byte, error)) driver.Request {
	done([]byte("{}"), nil)
	return nil
}

// After a panic, the actors abort a session and drop it.
func TestAnAbortedSessionLeavesNoFolder(t *testing.T) {
	r := &Runtime{sessions: map[string]*session{}}
	r.Host, r.Conn = new(host.Host), agreeable{}
	start := func(id string) (s *session, folder string) {
		s = r.Session(id).(*session)
		return s, must.Get(s.confine(t.Context(), nil, sandbox.Options{Unconfined: true}, t.TempDir())).Output
	}
	isGone := func(folder string) bool {
		_, err := os.Stat(folder)
		return os.IsNotExist(err)
	}

	oneShot, folder := start(messages.NewOneShotID())
	must.True(t, !isGone(folder), "a session has its folder")
	oneShot.Abort()
	must.Eventually(t, func() bool { return isGone(folder) })

	named, folder := start("chat")
	named.Abort()
	next, _ := start("chat")
	defer r.forget(next)
	must.True(t, isGone(folder), "the conversation's next session frees the last one's folder")
}
