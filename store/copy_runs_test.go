package store_test

import (
	"context"
	"errors"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestCopyCarriesRuns(t *testing.T) {
	for name, c := range map[string]struct {
		log, inbox string
		state      store.State
	}{
		"just submitted": {inbox: "run\n"},
		"next run":       {log: "log\n", inbox: "run\n"},
		"handed over":    {log: "log\n", state: store.Ready},
		"suspended":      {log: "log\n", state: store.Suspended},
		"decided":        {log: "log\n", state: store.Suspended, inbox: "decision\n"},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := newSite(t), newSite(t)
			if c.log != "" {
				from.write("c", c.log)
			}
			from.send("c", "earlier\n")
			from.settle("c", c.state)
			if c.inbox != "" {
				from.send("c", c.inbox)
			}
			must.Is(t, store.Copy(to.ctx, struct{ store.Store }{to}, from, "c"), errors.ErrUnsupported)
			must.Equal(t, to.status("c"), store.Status{})
			must.Is(t, store.Copy(to.ctx, failingSends{to}, from, "c"), errNoSend)
			must.Equal(t, to.ids(), "")

			must.OK(t, store.Copy(to.ctx, to, from, "c"))
			must.Is(t, store.Copy(to.ctx, to, from, "c"), store.ErrExists)
			log, _ := to.tryRead("c")
			must.Equal(t, log, c.log)
			must.Equal(t, to.inbox("c"), c.inbox)
			must.Equal(t, to.status("c").Suspended, c.state == store.Suspended)
			must.Equal(t, to.claims("c"), c.inbox != "" || c.state == store.Ready)
		})
	}
}

var errNoSend = errors.New("cannot send")

type failingSends struct{ store.Queue }

func (failingSends) Send(context.Context, string, []byte) error { return errNoSend }
