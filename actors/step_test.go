package actors_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

// These drivers panic while they open the session "bad".
type (
	panickyFactory struct{ driver.Factory }
	panickyRuntime struct{ driver.Runtime }
	panickySession struct{ driver.Session }
)

func (f panickyFactory) New(noHandshake bool) (driver.Runtime, error) {
	runtime, err := f.Factory.New(noHandshake)
	return panickyRuntime{runtime}, err
}

func (r panickyRuntime) Session(id string) driver.Session {
	if id == "bad" {
		return panickySession{r.Runtime.Session(id)}
	}
	return r.Runtime.Session(id)
}

func (panickySession) Open(context.Context, *driver.Run) (driver.Turn, error) { panic("in a step") }

func TestPanicInAStepFailsOnlyItsRun(t *testing.T) {
	cfg := must.Get(harness.Config{Launch: flaky.Launch()}.Actors())
	cfg.Drivers = panickyFactory{cfg.Drivers}
	h := hostUnder(t, must.Get(actors.PoolProps(cfg)), slog.DiscardHandler)
	must.OK(t, h.run("chat", "hi").Err)
	for range 2 {
		err := h.run("bad", "hi").Err
		must.Equal(t, must.As[*messages.PanicError](t, err).Value, any("in a step"))
		must.Is(t, err, messages.ErrNotSent)
	}
	must.OK(t, h.run("chat", "hi").Err) // which a new process could not resume
}
