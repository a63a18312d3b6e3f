package submitted_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

// lengthen has the model echo its prompts, and gives the conversation a long log.
func (w *world) lengthen(r *replica) {
	w.answer = func(call *harnesstest.ModelCall) { call.Say(call.Prompt()) }
	w.succeeds(must.Get(r.chat.Submit(w.ctx, "long", strings.Repeat("word ", 20_000))))
}

func TestALongLogIsReadOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		r := w.replica()
		w.lengthen(r)
		before := w.db.row("chat")
		for turn := range 3 {
			prompt := fmt.Sprint("turn ", turn)
			run := must.Get(r.chat.Submit(w.ctx, prompt, prompt))
			text, _ := shown(w.updates(run, 0))
			must.Equal(t, text, prompt)
			must.Equal(t, w.succeeds(run).FinalResponse, prompt)
		}
		read := w.db.row("chat").bytesRead - before.bytesRead
		must.True(t, read < len(before.log)/4, "three turns have read %d bytes, after a log of %d", read, len(before.log))

		text, _ := shown(w.updates(r.chat.Attach("turn 1"), 0))
		must.Equal(t, text, "turn 1")
	})
}

func TestADeletedLogIsForgotten(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		r := w.replica()
		w.lengthen(r)
		must.OK(t, w.frontEnd().chat.Delete(w.ctx))
		must.Is(t, w.failure(r.chat.Attach("long")), harness.ErrUnknownRun)
		must.Equal(t, w.succeeds(must.Get(r.Session("chat").Submit(w.ctx, "long", "anew"))).FinalResponse, "anew")
	})
}

func TestADamagedLogFailsItsWaitersAndIsLeftAlone(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.replica()
		w.lengthen(first)
		must.OK(t, first.Close())
		w.db.with("chat", func(r *row) { r.log = bytes.Replace(r.log, []byte(`"turn/start"`), []byte(`"turn/start?`), 1) })

		waiter, submitter := w.frontEnd(), w.replica()
		must.OK(t, store.WithLock(w.ctx, waiter.connection, "chat", func(store.Writer) error { // so that only a third replica finds the damage
			w.submit(submitter, "lost")
			return submitter.Close()
		}))
		worker := w.replica()
		must.Is(t, w.failure(waiter.run), harness.ErrSessionLost, store.ErrDamaged)

		time.Sleep(time.Second)
		locks := w.db.row("chat").locks
		time.Sleep(time.Minute)
		must.Equal(t, w.db.row("chat").locks, locks)

		inbox := w.db.row("chat").inbox
		must.OK(t, waiter.chat.Delete(w.ctx))
		note := inbox[bytes.LastIndex(inbox, []byte(`{"type":"run/damaged"`)):]
		must.OK(t, worker.Send(w.ctx, "chat", note)) // as from a host that was slow to send it
		w.submit(worker, "anew")
		must.Equal(t, w.succeeds(waiter.run).FinalResponse, "anew")
	})
}
