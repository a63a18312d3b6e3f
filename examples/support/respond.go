package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/troupe/troupe/harness"
)

const writeTimeout = 30 * time.Second // a client that reads nothing for this long counts as disconnected

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has left
}

// report logs err, and returns the one word that the client may see. The text could hold a path, or the runtime's stderr.
func report(t *tenant, err error) string {
	slog.Warn("request failed", "tenant", t.name, "error", err)
	return harness.ErrorKind(err)
}

func fail(w http.ResponseWriter, t *tenant, err error) {
	kind, status := report(t, err), http.StatusInternalServerError
	switch kind {
	case "invalid":
		status = http.StatusBadRequest
		if errors.As(err, new(*http.MaxBytesError)) {
			status = http.StatusRequestEntityTooLarge
		}
	case "no_run", "session_locked", "session_lost":
		status = http.StatusConflict
	case "rate_limited":
		status = http.StatusTooManyRequests
	case "overloaded", "closed", "try_again":
		status = http.StatusServiceUnavailable
	case "auth", "no_balance", "context_overflow", "invalid_answer", "limit", "turn": // the model's faults, not the client's
		status = http.StatusBadGateway
	}
	if status == http.StatusServiceUnavailable && errors.Is(err, harness.ErrNotSent) {
		w.Header().Set("Retry-After", "1") // the prompt certainly did not run
	}
	http.Error(w, kind, status)
}

func beginEvents(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	_ = http.NewResponseController(w).Flush() // a disconnect also cancels the context
}

func sendUpdate(w http.ResponseWriter, t *tenant, update harness.Update, err error) error {
	switch call, isCall := update.Notification.Event.ToolCall(); {
	case err != nil:
		return send(w, "error", report(t, err))
	case update.Result != nil:
		return send(w, "done", update.Result.FinalResponse)
	case update.Text != "":
		return send(w, "text", update.Text)
	case update.Retracted > 0:
		return send(w, "retract", strconv.Itoa(update.Retracted))
	case isCall:
		return send(w, "tool", call.Name)
	}
	return nil
}

// send writes a server-sent event. Its data is JSON, which has no newline, so the model's text cannot forge an event.
func send(w http.ResponseWriter, name, text string) error {
	data, _ := json.Marshal(text) // a string always encodes
	control := http.NewResponseController(w)
	if err := control.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, data); err != nil {
		return err
	}
	return control.Flush()
}
