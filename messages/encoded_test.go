package messages

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
)

func throughJSON(t *testing.T, err error) error {
	t.Helper()
	var arrived *EncodedError
	must.OK(t, json.Unmarshal(must.Get(json.Marshal(EncodeError(err))), &arrived))
	return arrived.Decode()
}

func TestEveryKindSurvivesEncoding(t *testing.T) {
	samples := map[string]error{
		"launch":           &LaunchError{Command: "dsh", Err: exec.ErrNotFound},
		"transport_closed": &TransportClosedError{ExitCode: -1, Signal: "killed", Stderr: "last words", Cause: &LimitError{Limit: "Limits.FrameBytes", Max: 9}},
		"timeout":          &RequestTimeoutError{Method: "initialize", Timeout: time.Second, Stderr: "slow"},
		"protocol":         &ProtocolError{Reason: "odd", Payload: json.RawMessage(`[1]`)},
		"rpc":              &RPCError{Code: -32603, Message: "no", Data: json.RawMessage(`{"a":1}`)},
		"turn":             &TurnError{Kind: "error", Code: CodeServer, Status: 500, Message: "oops"},
		"limit":            &LimitError{Limit: "TokenBudget", Max: 5},
		"suspended":        &SuspendedError{RunInfo: RunInfo{SessionID: "chat", RunID: "run"}, Questions: []Questions{{CallID: "call"}}},
		"panic":            &PanicError{Value: "oops", Stack: "stack"},
	}
	for _, kind := range errorKinds {
		t.Run(kind.name, func(t *testing.T) {
			original := kind.sentinel
			if original == nil {
				original = samples[kind.name]
			}
			sent := fmt.Errorf("wrapped: %w", original)
			got := throughJSON(t, sent)
			must.Equal(t, got.Error(), sent.Error())
			must.Equal(t, ErrorKind(got), ErrorKind(sent))
			if !kind.detail {
				must.Equal(t, ErrorKind(got), kind.name)
			}
			for _, other := range errorKinds {
				before, after := other.find(sent), other.find(got)
				was, is := before != nil, after != nil
				if was != is {
					t.Fatalf("matching %s changed from %v to %v", other.name, was, is)
				}
				if was {
					must.Equal(t, after.Error(), before.Error())
					must.Equal(t, string(must.Get(json.Marshal(after))), string(must.Get(json.Marshal(before))))
				}
			}
		})
	}
}

func TestErrorWithAMalformedPayloadKeepsItsType(t *testing.T) {
	got := throughJSON(t, &ProtocolError{Reason: "odd", Payload: json.RawMessage(`{`)})
	must.As[*ProtocolError](t, got)
	must.Equal(t, got.Error(), "protocol error: odd")
}

func TestKindsOfOtherErrors(t *testing.T) {
	must.Equal(t, ErrorKind(nil), "ok")
	must.Equal(t, ErrorKind(errors.New("the host's own")), "other")
	must.Equal(t, ErrorKind(NotSent(ErrClusterUnavailable)), "unavailable")
	must.OK(t, throughJSON(t, nil))
}
