package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/troupe/troupe/harness"
)

const (
	maxRequest   = 8 << 20
	writeTimeout = 30 * time.Second // a client that reads nothing for this long counts as disconnected
)

// A runHandler takes {"prompt": ..., "session": ...}, whose session is optional.
// It answers with "text" and "tool" events, and then one "result" or "error".
type runHandler struct{ runner harness.Runner }

func (h runHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct{ Prompt, Session string }
	// Read the whole body, or net/http will not notice when the client disconnects.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if err == nil {
		err = json.Unmarshal(body, &request)
	}
	if err != nil {
		http.Error(w, "bad request: "+err.Error(), http.StatusBadRequest)
		return
	}
	stream := h.runner.Stream
	if request.Session != "" {
		stream = h.runner.Session(request.Session).Stream
	}

	// The request's context ends when the client disconnects, and that cancels the run.
	// The HTTP status is sent with the first update, since only then is it known that the run was accepted.
	accepted := false
	for update, err := range stream(r.Context(), request.Prompt, harness.WithoutHistory()) {
		if !accepted && errors.Is(err, harness.ErrNotSent) {
			refuse(w, err)
			return
		}
		if !accepted {
			accepted = true
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Cache-Control", "no-store")
			_ = http.NewResponseController(w).Flush() // a disconnect also cancels the context, so the error can be ignored
		}
		if name, data := event(update, err); name != "" && send(w, name, data) != nil {
			return // breaking out of the loop cancels the run too
		}
	}
}

// refuse responds to a prompt that certainly did not run. The client can safely send it again.
func refuse(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, harness.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, harness.ErrSessionLost), errors.Is(err, harness.ErrSessionLocked):
		http.Error(w, harness.ErrorKind(err), http.StatusConflict)
	default: // overloaded, draining, or no runtime will start
		w.Header().Set("Retry-After", "1")
		http.Error(w, harness.ErrorKind(err), http.StatusServiceUnavailable)
	}
}

// event converts an update to a server-sent event. An empty name means that there is nothing to send.
func event(update harness.Update, err error) (name string, data any) {
	switch call, isCall := update.Notification.Event.ToolCall(); {
	case err != nil:
		return "error", harness.ErrorKind(err) // its text may hold the runtime's stderr
	case update.Result != nil:
		return "result", update.Result
	case update.Text != "":
		return "text", update.Text
	case isCall:
		return "tool", call.Name
	}
	return "", nil
}

// send encodes data as JSON, which has no newline: the model's text cannot forge an event.
func send(w http.ResponseWriter, name string, data any) error {
	encoded, err := json.Marshal(data)
	if err != nil {
		return err
	}
	control := http.NewResponseController(w)
	if err := control.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, encoded); err != nil {
		return err
	}
	return control.Flush()
}
