package storedlogs

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

var record = flag.Bool("record", false, "record the next turns in testdata/next-turn, instead of comparing them")

// A nextTurn is how a stored conversation goes on.
type nextTurn struct {
	Shown   []harnesstest.ModelMessage // without the system prompt
	History []message                  // after the turn
}

// A message has the fields that a [harness.Message] had in 759c290.
type message struct {
	Role, Text string
	Time       time.Time
	ToolCalls  []wire.ToolCall
	Usage      harness.Usage
	CallID     string
	IsError    bool
}

func TestNextTurn(t *testing.T) {
	for _, fixture := range []string{"state-v1", "stuck-v1", "state-v2", "logs-v2", "logs-v3", "logs-v4", "logs-v5"} {
		t.Run(fixture, func(t *testing.T) {
			s, got := open(t, fixture), map[string]nextTurn{}
			for info, err := range store.All(t.Context(), s.store) {
				must.OK(t, err)
				got[info.ID] = s.takeNextTurn(info.ID)
			}
			path := filepath.Join(testdata, "next-turn", fixture+".json")
			if *record {
				must.OK(t, os.WriteFile(path, append(must.Get(json.MarshalIndent(got, "", "\t")), '\n'), 0o644))
				return
			}
			var want map[string]nextTurn
			must.OK(t, json.Unmarshal(must.Get(os.ReadFile(path)), &want))
			must.Equal(t, len(got), len(want))
			for id := range want {
				compare(t, "what the model is shown of "+id, got[id].Shown, want[id].Shown)
				compare(t, "the history of "+id, got[id].History, want[id].History)
			}
		})
	}
}

func TestStoredSignaturesAreSentBack(t *testing.T) {
	s := open(t, "logs-v5")
	s.model.Handle("!request", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
	request := runtest.Answer(t, s.Session("signatures"), "!request", withTool(paid), harness.WithWorkingDir(s.dir)).FinalResponse
	must.Contain(t, request, `"reasoning_details":`+reasoningDetails, `"extra_content":`+callSignature)
}

func TestStoredRunsKeepTheirOutcomes(t *testing.T) {
	chat := open(t, "logs-v5").Session("submitted")
	for id, want := range map[string]struct{ response, value, kind string }{
		"approved":  {response: "paid", kind: "ok"},
		"answered":  {response: `{"answers":[{"id":"q","selected":["this"]}]}`, kind: "ok"},
		"cancelled": {kind: "canceled"},
		"steered":   {response: "steered", kind: "ok"},
		"typed":     {value: `{"n":1}`, kind: "ok"},
		"failed":    {kind: "auth"},
	} {
		result, err := chat.Attach(id).Wait(must.Context(t))
		must.Equal(t, harness.ErrorKind(err), want.kind)
		must.Equal(t, result.FinalResponse, want.response)
		must.Equal(t, string(result.Value), want.value)
	}
}

func compare[Message any](t *testing.T, what string, got, want []Message) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Errorf("%s: message %d is\n%+v, want\n%+v", what, i, got[i], want[i])
			return
		}
	}
	if len(got) != len(want) {
		t.Errorf("%s: %d messages, want %d", what, len(got), len(want))
	}
}

// open returns a site that has a copy of a fixture: a state folder, or a folder of logs.
func open(t *testing.T, fixture string) *site {
	stateDir, from := t.TempDir(), filepath.Join(testdata, fixture)
	logs := must.Get(filepath.Glob(filepath.Join(from, "*.jsonl")))
	if len(logs) == 0 {
		must.OK(t, os.CopyFS(stateDir, os.DirFS(from)))
	}
	s := newSite(t, stateDir)
	for _, path := range logs {
		entry := store.Entry{Data: must.Get(os.ReadFile(path)), Time: time.Now(), Workspace: storedDir}
		must.OK(t, store.WithLock(t.Context(), s.store, strings.TrimSuffix(filepath.Base(path), ".jsonl"), func(w store.Writer) error {
			return w.Append(t.Context(), entry)
		}))
	}
	return s
}

func (s *site) takeNextTurn(id string) (next nextTurn) {
	chat := s.Session(id)
	opts := []harness.RunOption{harness.MustResume(), harness.WithWorkingDir(s.dir)}
	if bytes.Contains(s.log(id), []byte(`"hadAgent":true`)) {
		must.Is(s, runtest.Failure(s, chat, "!say no agent", opts...), harness.ErrInvalid)
		opts = append(opts, withTool(paid))
	}
	before := s.history(chat)
	calls := make(chan []harnesstest.ModelMessage, 10)
	s.model.Intercept(func(call *harnesstest.ModelCall) bool {
		calls <- call.Messages
		call.Say("done")
		return true
	})
	runtest.Expect(s, chat, "next", "done", opts...)
	must.Equal(s, len(calls), 1)
	next.Shown = slices.DeleteFunc(<-calls, func(m harnesstest.ModelMessage) bool { return m.Role == "system" })
	next.History = s.history(chat)

	if i := slices.IndexFunc(before, isUnread); i >= 0 {
		must.True(s, !slices.ContainsFunc(before[i+1:], isUnread), "the history of %s has its steering once", id)
	}

	// A call that a crash cut off gets its result only now, and each release words that in its own way.
	cutOff := map[string]bool{}
	for i := range next.History {
		m := &next.History[i]
		if m.Role == "tool" && i >= countUntil(before, "tool") {
			cutOff[m.CallID], m.Text = true, blanked
		}
		m.Text = abridge(m.Text)
		isStored := slices.ContainsFunc(before, func(old message) bool { return old.Time.Equal(m.Time) })
		if m.Time = m.Time.UTC(); !isStored || isUnread(*m) || cutOff[m.CallID] {
			m.Time = time.Time{}
		}
	}
	for i, m := range next.Shown {
		// The same goes for the message that withdraws what the first release said of its sandbox.
		if next.Shown[i].Text = abridge(m.Text); cutOff[m.ToolCallID] || strings.HasPrefix(m.Text, "Current runtime context") {
			next.Shown[i].Text = blanked
		}
	}
	return next
}

func (s *site) history(chat *harness.Session) (history []message) {
	for _, m := range must.Get(chat.History(must.Context(s))) {
		history = append(history, message{m.Role, m.Text, m.Time, m.ToolCalls, m.Usage, m.CallID, m.IsError})
	}
	return history
}

func isUnread(m message) bool { return m.Text == unread }

// abridge keeps the records small.
func abridge(text string) string {
	if len(text) < 200 {
		return text
	}
	return fmt.Sprintf("%.40s... (%d bytes, SHA-256 %x)", text, len(text), sha256.Sum256([]byte(text)))
}

// countUntil returns the number of messages up to and including the last one in that role.
func countUntil(history []message, role string) int {
	n := len(history)
	for n > 0 && history[n-1].Role != role {
		n--
	}
	return n
}
