package submitted_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

func TestTextIsStoredInMergedPiecesAndIsLive(t *testing.T) {
	const seconds, perSecond = 10, 100
	simulate(t, func(t *testing.T, w *world) {
		w.answer = func(c *harnesstest.ModelCall) {
			for range seconds * perSecond {
				c.Stream("x")
				time.Sleep(time.Second / perSecond)
			}
			c.Finish("stop")
		}
		front, began, read := w.frontEnd(), time.Now(), 0
		w.submit(w.replica(), "hello")
		for update, err := range front.run.Updates(w.ctx, 0) {
			must.OK(t, err)
			oldest := began.Add(time.Duration(read) * time.Second / perSecond)
			must.True(t, time.Since(oldest) < time.Second, "text comes within a second")
			read += len(update.Text)
		}
		must.Equal(t, read, seconds*perSecond)
		appends := w.db.row("chat").appends
		must.True(t, appends < 5*seconds, "%d appends are a few a second", appends)
	})
}

func TestReplyThatBrokeOffIsRetracted(t *testing.T) {
	for name, want := range map[string]string{"taken over": "reply 1. ", "cancelled": ""} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.pieceTakes = 10 * time.Second
				front, host := w.frontEnd(), w.replica()
				w.submit(host, script())
				var updates []harness.Update
				for update := range front.run.Updates(w.ctx, 0) {
					if updates = append(updates, update); update.Text != "" {
						break
					}
				}
				if host.cut(); want == "" {
					must.OK(t, front.run.Cancel(w.ctx))
				}
				// A reader that comes back, on another replica, is told how much of its text to take away.
				for update := range w.replica().run.Updates(w.ctx, updates[len(updates)-1].Seq) {
					updates = append(updates, update)
				}
				text, _ := shown(updates)
				must.Equal(t, text, want)
				must.True(t, slices.ContainsFunc(updates, func(u harness.Update) bool { return u.Retracted == len("re") }), "the first piece is retracted")

				usage := updates[len(updates)-1].Result.Usage
				must.True(t, usage.Estimated, "the attempt that broke off is counted: %v", usage)
			})
		})
	}
}

func TestUpdatesGoOnFromAnySeq(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		r := w.replica()
		w.submit(r, script(calls{foreground(calls{use("pay", "a")})}))
		all := w.updates(r.run, 0)
		w.succeeds(must.Get(r.chat.Submit(w.ctx, "next", paysOnce)))
		isSame := func(a, b harness.Update) bool { return a.Seq == b.Seq && a.Text == b.Text && a.Root == b.Root }
		for after := range len(all) + 1 {
			must.True(t, slices.EqualFunc(w.updates(r.run, int64(after)), all[after:], isSame), "the same updates follow %d", after)
		}

		call := all[slices.IndexFunc(all, func(u harness.Update) bool { return u.ToolCall != nil && !u.Root })].ToolCall
		result := all[slices.IndexFunc(all, func(u harness.Update) bool { return u.ToolResult != nil })].ToolResult
		must.Equal(t, *call, wire.ToolCall{ID: w.effects("a")[0].CallID, Name: "pay", Arguments: use("pay", "a").Arguments})
		must.Equal(t, *result, wire.ToolResult{CallID: call.ID, Text: "done"})

		ids := map[string]bool{"": true}
		for _, m := range must.Get(r.chat.History(w.ctx)) {
			must.True(t, !ids[m.ID], "%v has an id of its own", m)
			ids[m.ID] = true
			must.Equal(t, strings.HasPrefix(m.Reasoning, "Hm."), m.Role == "assistant")
		}
	})
}

func TestUpdatesAfterASuspensionWaitForMore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		r := w.replica()
		w.submit(r, refundsOnce)
		last := func(ctx context.Context, after int64) (update harness.Update, err error) {
			for update, err = range r.run.Updates(ctx, after) { //nolint:revive // only the last is wanted
			}
			return update, err
		}
		paused, err := last(w.ctx, 0)
		must.As[*harness.SuspendedError](t, err)

		ctx, cancel := context.WithTimeout(w.ctx, time.Minute)
		defer cancel()
		update, err := last(ctx, paused.Seq)
		must.Is(t, err, context.DeadlineExceeded)
		must.Equal(t, update.Seq, paused.Seq)
	})
}
