package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/internal/must"
)

func TestRunSaysThatTheFakeIsFake(t *testing.T) {
	c := invoke(t, "run", "--fake", "say", "hi").exits(exitOK, "is a fake")
	must.Equal(t, c.stdout.String(), "[fake] say hi\n")
}

func TestRunReadsStdin(t *testing.T) {
	c := invokeOn(t, strings.NewReader("\uFEFFtwo\nlines\r\n"), onObedient("run")...).exits(exitOK)
	must.Equal(t, c.stdout.String(), "two\nlines\n")
}

func TestRunKeepsRepliesAndActivityApart(t *testing.T) {
	c := invoke(t, onObedient("run", "tools")...).exits(exitOK, "→ bash {\"command\":\"ls\"}\n← one two\n", "  subagent → grep {}\n")
	must.Equal(t, c.stdout.String(), "Let me look.\nTwo files.\n")
}

func TestRunPrintsJSON(t *testing.T) {
	var got batch.Outcome
	c := invoke(t, onObedient("run", "--json", "--session", "s", "--model", "small", "--price", "1,0.1,3", "tools")...).exits(exitOK)
	must.OK(t, json.Unmarshal([]byte(c.stdout.String()), &got))
	got.StartedAt, got.DurationMS = time.Time{}, 0
	must.Equal(t, string(batch.JSONLine(got)), `{"response":"Two files.","finish_reason":"completed","usage":{"input_tokens":60,"output_tokens":30},`+
		`"cost":0.00015,"steps":6,"duration_ms":0,"model":"small"}`+"\n")

	c = invoke(t, onObedient("run", "--json", "fail")...).exits(exitFailed, "HTTP 401")
	must.Contain(t, c.stdout.String(), `"finish_reason":"error"`, `"error_kind":"auth"`, "bad key")
}

func TestRunStreamsAndTheFirstInterruptLetsItFinish(t *testing.T) {
	h := newHold(t)
	c := invoke(t, onObedient("run", h.prompt)...)
	c.stdout.await(t, "before")
	c.interrupt()
	h.release()
	must.Equal(t, c.exits(exitOK).stdout.String(), "before\nafter\n")
}

func TestTheSecondInterruptCancelsARun(t *testing.T) {
	h := newHold(t)
	c := invoke(t, onObedient("run", h.prompt)...)
	must.Receive(t, h.reached)
	c.interrupt()
	c.signals <- os.Interrupt
	c.exits(exitFailed, "troupe: interrupted")
}

func TestAnInterruptEndsTheWaitForStdin(t *testing.T) {
	stdin, typing := io.Pipe()
	defer func() { _ = typing.Close() }()
	c := invokeOn(t, stdin, "run", "--fake")
	c.interrupt()
	c.exits(exitFailed, "troupe: interrupted")
}

func TestRunHasATimeLimit(t *testing.T) {
	invoke(t, onObedient("run", "--timeout", "20ms", newHold(t).prompt)...).exits(exitFailed, "not done within 20ms")
}

type brokenPipe struct{}

func (brokenPipe) Write([]byte) (int, error) { return 0, errors.New("broken pipe") }

func TestRunStopsWhenNobodyReads(t *testing.T) {
	var stderr transcript
	must.Equal(t, execute(onObedient("run", newHold(t).prompt), nil, brokenPipe{}, &stderr, nil), exitFailed)
	must.Contain(t, stderr.String(), "printing the answer: broken pipe")
}

func TestStderrIsEscapedButPipedStdoutIsNot(t *testing.T) {
	c := invoke(t, onObedient("run", "hostile")...).exits(exitFailed, `→ a\x1b]0;title`, `(HTTP 500): a\x1b`)
	must.Equal(t, c.stdout.String(), hostile+"\n")
	crash := invoke(t, onObedient("run", "crash")...).exits(exitFailed, "code 3", "last words")
	must.NotContain(t, c.stderr.String()+crash.stderr.String(), "\x1b", "\x07", "\u009b", "\r")
}

func TestVerboseLogsNoPrompt(t *testing.T) {
	c := invoke(t, onObedient("run", "--verbose", "confidential")...).exits(exitOK, "ready")
	must.NotContain(t, c.stderr.String(), "confidential")
}
