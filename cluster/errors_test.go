package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"reflect"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
)

func TestErrorsCross(t *testing.T) {
	errs := []error{
		&harness.LaunchError{Command: "dsh", Err: exec.ErrNotFound},
		&harness.TransportClosedError{ExitCode: -1, Signal: "killed", Stderr: "tail", Cause: &harness.LimitError{Limit: "Limits.FrameBytes", Max: 7}},
		&harness.RequestTimeoutError{Method: "initialize", Timeout: time.Second, Stderr: "tail"},
		&harness.ProtocolError{Reason: "odd", Payload: []byte(`[1]`)},
		&harness.RPCError{Code: -32000, Message: "no", Data: []byte(`{"a":1}`)},
		&harness.TurnError{Kind: "error", Code: "AUTH", Status: 401, Message: "bad key"},
		&harness.LimitError{Limit: "TokenBudget", Max: 5},
		&harness.PanicError{Value: "oops", Stack: "stack"},
	}
	typed := len(errs)
	for _, sentinel := range sentinels {
		errs = append(errs, sentinel)
	}
	for i, original := range errs {
		sent := fmt.Errorf("wrapped: %w", original)
		var arrived *wireError
		if err := json.Unmarshal(encode(t, encodeError(sent)), &arrived); err != nil {
			t.Fatal(err)
		}
		got := arrived.decode()
		if got.Error() != sent.Error() || harness.ErrorKind(got) != harness.ErrorKind(sent) {
			t.Errorf("%v (%s) arrived as %v (%s)", sent, harness.ErrorKind(sent), got, harness.ErrorKind(got))
		}
		for name, sentinel := range sentinels {
			if errors.Is(got, sentinel) != errors.Is(sent, sentinel) {
				t.Errorf("%v changed as to %s", sent, name)
			}
		}
		if i >= typed {
			continue
		}
		target := reflect.New(reflect.TypeOf(original))
		if !errors.As(got, target.Interface()) {
			t.Fatalf("%v lost its type", sent)
		}
		found := target.Elem().Interface().(error)
		if found.Error() != original.Error() || string(encode(t, found)) != string(encode(t, original)) {
			t.Errorf("%#v arrived as %#v", original, found)
		}
	}
}

func encode(t *testing.T, value any) []byte {
	t.Helper()
	data, err := marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
