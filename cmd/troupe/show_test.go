package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

var clockTime = regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d  `)

func show(t *testing.T, args ...string) string {
	t.Helper()
	return clockTime.ReplaceAllString(invoke(t, append([]string{"show"}, args...)...).exits(exitOK).stdout.String(), "")
}

func TestShowPrintsATranscript(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", `{"id":"../a/b","prompt":"tools"}`), "--out", out)...).exits(exitOK)
	must.Contain(t, show(t, out, "../a/b"),
		"prompt\n    tools\n\nreply\n    Let me look.\n\n→ bash\n    command: ls\n\n← result\n    one\n    two\n\n",
		"subagent 1  → grep\n\nsubagent 1  ← result\n    hit\n\nsubagent 1  reply\n    aside\n",
		"reply\n    Two files.\n\njob ../a/b: succeeded\n", "6 steps", "90 tokens")
	invoke(t, "show", out, "other").exits(exitFailed, `no job has the id "other"`)
	invoke(t, "show", out+"-absent").exits(exitUsage, "absent")
	invoke(t, "show", tempFile(t, "jobs", `{"prompt":"a"}`, "")).exits(exitUsage, "line 1")
}

func TestShowEscapesEverything(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", `{"id":"\u009b2J","prompt":"hostile"}`), "--out", out)...).exits(exitFailed)
	text := show(t, out) + show(t, out, "\u009b2J")
	must.Contain(t, text, `a\x1b]0;title`, `\x9b2J`)
	must.NotContain(t, text, "\x1b", "\x07", "\u009b", "\r")
}

func TestShowFollowsABatchInProgress(t *testing.T) {
	h, out := newHold(t), resultsPath(t)
	c := invoke(t, onObedient("batch", tempFile(t, "jobs", "a", "break", h.prompt), "--out", out, "-p", "1")...)
	must.Receive(t, h.reached)
	must.Eventually(t, func() bool {
		summary := show(t, out)
		return strings.Contains(summary, "30 tokens") && strings.HasPrefix(summary, "2 jobs")
	})
	must.Contain(t, show(t, out), "  succeeded      1\n  failed (turn)  1: 2\n", "1, running or killed: 3", "Slowest")
	must.Contain(t, show(t, out, "3"), "reply\n    before\n\njob 3 is running")
	h.release()
	c.exits(exitFailed)
	must.NotContain(t, show(t, out), "running")
}

func TestReadableArguments(t *testing.T) {
	must.Equal(t, readableArguments(`{"path":"a.go","content":"x\n\ty\n","n":[1]}`), "path: a.go\ncontent: x\n  \ty\nn: [1]\n")
	for _, broken := range []string{``, `[1]`, `{"a":`, `{"a":1`} {
		must.Equal(t, readableArguments(broken), broken)
	}
}

func TestABatchTakesAStateFolderWithAnyRuntime(t *testing.T) {
	becomeNewUser(t)
	node, url := startEmbedded(t)
	defer node.drain()
	for _, runtime := range [][]string{{"--nats", url}, onObedient()} {
		h, out, state := newHold(t), resultsPath(t), t.TempDir()
		c := invoke(t, append([]string{"batch", tempFile(t, "jobs", h.prompt), "--out", out, "--state-dir", state}, runtime...)...)
		must.Receive(t, h.reached)
		must.Contain(t, show(t, out, "1", "--state-dir", state), "job 1 is running")
		h.release()
		c.exits(exitOK)
	}
}
