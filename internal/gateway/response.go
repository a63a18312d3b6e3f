package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
)

const (
	// heartbeat is how often dsh hears of a call in progress. It gives up after 5 minutes of silence.
	heartbeat = 30 * time.Second
	// hold is how long events wait for others to be sent with. Waking dsh for each
	// delta of a model at its usual pace would cost more than all else in a run.
	hold = 80 * time.Millisecond
	// lastWrite is how long a runtime that does not read can hold up a call that has been ended.
	lastWrite = time.Second
)

// A response is the reply to one of dsh's calls.
type response struct {
	streamed  bool
	heartbeat time.Duration
	stop      func() // must be called before the handler returns

	mu      sync.Mutex
	w       http.ResponseWriter // nil once the response has ended
	begun   bool                // with status 200
	holding bool                // events were sent less than hold ago
	unsent  []byte              // the events that have come since
	timer   *time.Timer         // for the end of the hold, or else the next heartbeat
}

// startResponse returns a response on which no write blocks for long once ctx has ended.
func startResponse(ctx context.Context, w http.ResponseWriter, streamed bool, heartbeat time.Duration) *response {
	r := &response{streamed: streamed, heartbeat: heartbeat, w: w}
	if streamed {
		w.Header().Set("Content-Type", "text/event-stream")
	} else {
		w.Header().Set("Content-Type", "application/json")
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(heartbeat, r.tick)
	limited := make(chan struct{})
	stopLimiting := context.AfterFunc(ctx, func() {
		defer close(limited)
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(lastWrite))
	})
	r.stop = func() {
		r.mu.Lock()
		r.w = nil
		r.timer.Stop()
		r.mu.Unlock()
		if !stopLimiting() {
			<-limited
		}
	}
	return r
}

// Write takes whole events. The first after a pause go at once.
func (r *response) Write(events []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsent = append(r.unsent, events...); !r.holding {
		r.flush()
	}
	return len(events), nil
}

func (r *response) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.w == nil:
	case len(r.unsent) > 0:
		r.flush()
	case r.holding:
		r.holding = false
		r.timer.Reset(r.heartbeat)
	case r.streamed:
		_, _ = io.WriteString(r.w, ":\n\n")
		r.flush()
	default:
		_, _ = io.WriteString(r.w, " ")
		r.flush()
	}
}

func (r *response) flush() {
	_, _ = r.w.Write(joinDeltas(r.unsent)) // if dsh has left, the call's context ends
	_ = http.NewResponseController(r.w).Flush()
	r.begun, r.holding, r.unsent = true, true, r.unsent[:0]
	r.timer.Reset(hold)
}

// end writes the rest of the reply, or else err. It does not flush: dsh hangs up at the
// last event, and keeps the connection only if the end of the body came with that.
func (r *response) end(rest []byte, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil && r.streamed:
		_, _ = r.w.Write(joinDeltas(append(r.unsent, rest...)))
	case err == nil:
		_, _ = r.w.Write(rest)
	case !r.begun:
		refuse(r.w, err)
	case r.streamed:
		_, _ = fmt.Fprintf(r.w, "%sevent: error\ndata: %s\n\n", joinDeltas(r.unsent), errorBody(err))
	default:
		_, _ = r.w.Write(errorBody(err))
	}
	r.w = nil
}

// refuse answers with err. The status is always 400, since dsh would repeat a call after 429 or 5xx.
func refuse(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusBadRequest)
	_, _ = w.Write(errorBody(err))
}

// errorTypes has the words by which dsh knows a failure, for those that it does not repeat.
var errorTypes = map[string]string{
	messages.CodeAuth:            "authentication_error",
	messages.CodeNoKey:           "authentication_error",
	messages.CodeNoBalance:       "insufficient_quota",
	messages.CodeContextOverflow: "context_length_exceeded",
}

// errorBody words err so that dsh repeats a call whose stream broke, summarizes after an overflow, and else gives up.
func errorBody(err error) []byte {
	kind, message := "invalid_request_error", err.Error()
	if failure, ok := errors.AsType[*model.Error](err); ok {
		kind, message = cmp.Or(errorTypes[failure.Code], kind), failure.Message
	}
	if _, broken := errors.AsType[*model.BrokenError](err); broken {
		kind = "api_error"
	}
	encoded, _ := json.Marshal(map[string]any{"type": "error", "error": map[string]string{"type": kind, "message": message}})
	return encoded
}
