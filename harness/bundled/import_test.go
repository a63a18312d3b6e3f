package bundled_test

import (
	"context"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func foreignHistory() []harness.Message {
	image := []harness.Block{harness.Image("image/png", []byte(pngStart+"receipt"))}
	history := []harness.Message{
		{ID: "prompt", Role: "user", Text: "!say <paid>\n", Images: image},
		{ID: "calls", Role: "assistant", Reasoning: "Hm.", ToolCalls: []wire.ToolCall{{ID: "1", Name: "pay", Arguments: `{"n":1}`}, {ID: "2", Name: "scan", Arguments: "{}"}}},
		{ID: "first", Role: "tool", CallID: "1", Text: "declined", IsError: true},
		{ID: "second", Role: "tool", CallID: "2", Images: image},
		{ID: "reply", Role: "assistant", Text: "It was", Interrupted: true, Usage: harness.Usage{InputTokens: 7, OutputTokens: 2}},
	}
	for i := range history {
		history[i].Time = time.UnixMilli(int64(1_700_000_000_000 + i)).UTC()
	}
	return history
}

func expectHistory(t *testing.T, chat *harness.Session, want []harness.Message) {
	t.Helper()
	got := must.Get(chat.History(t.Context()))
	must.Equal(t, len(got), len(want))
	for i, m := range got {
		m.Time = m.Time.UTC()
		want := want[i]
		want.Time = want.Time.UTC()
		must.True(t, reflect.DeepEqual(m, want), "message %d is %+v, not %+v", i, m, want)
	}
}

func TestImportIsShownAsItWasGiven(t *testing.T) {
	s := newSite(t)
	must.OK(t, s.harness(harness.Config{}).Session("chat").Import(t.Context(), foreignHistory()))
	chat := s.harness(harness.Config{}).Session("chat")
	expectHistory(t, chat, foreignHistory())
	shown := s.shown(chat, harness.MustResume())
	must.Equal(t, shown[1].ToolCalls[0], harnesstest.ModelToolCall{ID: "1", Name: "pay", Arguments: `{"n":1}`})
	must.Equal(t, shown[2].Text, "declined")
	must.Equal(t, len(namesOf(shown)), 2)
	must.Equal(t, shown[len(shown)-1].Text, "It was")
	must.Is(t, chat.Import(t.Context(), foreignHistory()), harness.ErrInvalid)
}

func TestBadImportStoresNothing(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	type history = []harness.Message
	for says, spoil := range map[string]func(history) history{
		"no messages":                 func(history) history { return nil },
		"Instructions":                func(m history) history { m[0].Role = "system"; return m },
		"message 4: it is not UTF-8":  func(m history) history { m[4].Text = "\xff"; return m },
		"message 4: it is empty":      func(m history) history { m[4].Text = ""; return m },
		"has its ID":                  func(m history) history { m[4].ID = "prompt"; return m },
		"not for the Role user":       func(m history) history { m[0].Reasoning = "Hm."; return m },
		"not a PNG":                   func(m history) history { m[0].Images = []harness.Block{harness.Text("x")}; return m },
		"a call has no ID":            func(m history) history { m[1].ToolCalls[0].ID = ""; return m },
		"its CallID":                  func(m history) history { m[3].CallID = "1"; return m },
		`"2" has no result`:           func(m history) history { return m[:3] },
		`"2" before it has no result`: func(m history) history { return slices.Delete(m, 3, 4) },
		"the size of an import":       func(m history) history { m[4].Text = string(make([]byte, 64<<20)); return m },
	} {
		err := h.Session("chat").Import(t.Context(), spoil(foreignHistory()))
		must.Is(t, err, harness.ErrInvalid)
		must.Contain(t, err.Error(), says)
	}
	must.Equal(t, len(listSessions(t, h)), 0)
}

func TestForkBeforeEachMessage(t *testing.T) {
	s := newSite(t)
	chat := s.harness(harness.Config{}).Session("")
	steer := with(action("steer", func(context.Context) (string, error) { return "steered", chat.Steer(t.Context(), "!say turned") }))
	must.OK(t, chat.Import(t.Context(), foreignHistory()))
	runtest.Expect(t, chat, "!tool steer {}", "turned", steer)
	runtest.Answer(t, chat, "!say last", steer)
	history := must.Get(chat.History(t.Context()))
	for i, m := range history {
		fork := must.Get(chat.ForkBefore(t.Context(), m.ID, ""))
		expectHistory(t, fork, history[:i])
		must.Is(t, runtest.Failure(t, fork, "!say without its agent"), harness.ErrInvalid)
		for _, shown := range s.shown(fork, steer) {
			must.True(t, m.Text == "" || shown.Text != m.Text, "the fork has no %q", m.Text)
			must.NotContain(t, shown.Text, "had no effect")
		}
	}
	expectHistory(t, chat, history)
	for _, id := range []string{"", "unknown"} {
		_, err := chat.ForkBefore(t.Context(), id, "")
		must.Is(t, err, harness.ErrInvalid)
	}
}
