package cluster_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

const (
	monitorVariable, logsVariable = "TEST_MONITOR", "TEST_LOGS"
	// statusVariable names a file. While it exists, every model call fails with the code and HTTP status in it.
	statusVariable = "TEST_STATUS"
)

var (
	// stock can neither resume nor cancel.
	stock = harnesstest.Register("stock", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) { runScript(t, t.History) }})
	// durable keeps logs in a folder, and resumes from them.
	durable = harnesstest.Register("durable", harnesstest.Runtime{Turn: logAndRunScript, Intercept: resumeFromLog, NoDeltas: true})
)

// runScript reports to the monitor, and then does what "VERB ARGUMENT ..." says. Any other prompt is echoed.
func runScript(t *harnesstest.Turn, history []string) {
	report(t.SessionID, t.Prompt)
	if status, err := os.ReadFile(os.Getenv(statusVariable)); err == nil {
		code, number, _ := strings.Cut(string(status), " ")
		t.Fail(code, must.Get(strconv.Atoi(number)), "no, secret-key")
		return
	}
	switch verb, argument, _ := strings.Cut(t.Prompt, " "); verb {
	case "recall":
		t.Say(strings.Join(history, "|"))
	case "words":
		t.Say(strings.SplitAfter(argument, " ")...)
	case "long":
		t.Say(long(must.Get(strconv.Atoi(argument))))
	case "digest":
		t.Say(digest(t.Prompt))
	case "delegate":
		t.Say(t.Subagent(func(t *harnesstest.Turn) { t.Say("<child> & co") }))
	case "refuse":
		t.Fail("AUTH", 401, "bad key")
	case "ask":
		t.Say(ask(t, argument))
	case "ask-digest":
		t.Say(digest(ask(t, argument)))
	case "ask-after-long":
		t.Say(long(1 << 20))
		t.Say(ask(t, argument))
	case "withdraw":
		// Ask a question, and withdraw it once the gate opens. Go on until the gate "end" opens.
		ctx, withdraw := context.WithCancel(context.Background())
		go func() { _, _ = t.AskContext(ctx, wire.MethodQuestion, askParams{SessionID: t.SessionID}) }()
		report(t.SessionID, "gate withdraw")
		withdraw()
		report(t.SessionID, "gate end")
		t.Say("withdrawn")
	case "crash":
		t.Say("so far")
		fmt.Fprint(os.Stderr, "last words")
		os.Exit(3)
	default:
		t.Say(t.Prompt)
	}
}

// report tells the monitor of a turn, and waits if the prompt names a gate.
func report(sessionID, prompt string) {
	query := url.Values{"session": {sessionID}, "prompt": {fmt.Sprintf("%.100s", prompt)}, "node": {strconv.Itoa(os.Getppid())}}
	reply, err := http.Get(os.Getenv(monitorVariable) + "?" + query.Encode())
	if err != nil {
		os.Exit(1)
	}
	_ = reply.Body.Close()
}

// askParams are the params of a request from a fake.
type askParams struct {
	SessionID string `json:"sessionId"`
	RequestID string `json:"requestId"`
}

// ask sends a request whose method and requestId are both method. It returns the result's JSON, or the error as text.
func ask(t *harnesstest.Turn, method string) string {
	result, err := t.Ask(method, askParams{SessionID: t.SessionID, RequestID: method})
	if rpc, ok := errors.AsType[*harness.RPCError](err); ok {
		return fmt.Sprintf("error %d: %s%s", rpc.Code, rpc.Message, rpc.Data)
	}
	return string(result)
}

// long returns size bytes in which a chunk out of place would show.
func long(size int) string {
	var text []byte
	for i := 0; len(text) < size; i++ {
		text = fmt.Appendf(text, "%099d,", i)
	}
	return string(text[:size])
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func logOf(sessionID string) string { return filepath.Join(os.Getenv(logsVariable), digest(sessionID)) }

func logAndRunScript(t *harnesstest.Turn) {
	log, _ := os.ReadFile(logOf(t.SessionID))
	if err := os.WriteFile(logOf(t.SessionID), fmt.Appendf(log, "%s\n", t.Prompt), 0o600); err != nil {
		panic(err)
	}
	runScript(t, strings.Split(strings.TrimSpace(string(log)), "\n"))
}

func resumeFromLog(method string, params json.RawMessage) (any, error) {
	var session struct{ SessionID string }
	_ = json.Unmarshal(params, &session)
	switch method {
	case wire.MethodInitialize:
		return map[string]any{
			"serverInfo":          map[string]string{"name": "durable", "version": "1"},
			"sessionCapabilities": wire.Capabilities{Resume: true, Close: true},
		}, nil
	case wire.MethodResume:
		if _, err := os.Stat(logOf(session.SessionID)); err != nil {
			return nil, fmt.Errorf("session %q not found", session.SessionID)
		}
		return struct{}{}, nil
	case wire.MethodClose:
		return struct{}{}, nil
	}
	return nil, harnesstest.ErrServe
}

// A nodeSpec describes a node's harness, to this process or another.
type nodeSpec struct {
	Capacity int
	// Logs, if set, is the durable fake's state folder. Otherwise the fake is stock.
	Logs string
	// Launch, if set, replaces the fakes.
	Launch *harness.Launch
	// SharedStore has a node in another process use the cluster's store.
	SharedStore bool
}

func (spec nodeSpec) config(monitorURL string) harness.Config {
	launch := stock.Launch(monitorVariable + "=" + monitorURL)
	if spec.Logs != "" {
		launch = durable.Launch(monitorVariable+"="+monitorURL, logsVariable+"="+spec.Logs)
		launch.StateDir = spec.Logs
	}
	if spec.Launch != nil {
		launch = *spec.Launch
	}
	return harness.Config{Launch: launch, MaxRunsPerRuntime: spec.Capacity, Restart: harness.RestartPolicy{MinBackoff: 1}}
}
