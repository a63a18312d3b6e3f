package main

import (
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/troupe/troupe/harness"
)

const maxRequest = 64 << 10

type service struct {
	harness *harness.Harness
	tenants []*tenant
}

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /chats/{id}", s.authenticated(s.reply))
	mux.Handle("POST /chats/{id}/steer", s.authenticated(s.steer))
	mux.Handle("GET /chats/{id}", s.authenticated(s.history))
	mux.Handle("POST /triage", s.authenticated(s.triage))
	return http.MaxBytesHandler(mux, maxRequest)
}

// authenticated passes handle the tenant whose token the request has. handle returns an error only if it has written nothing.
func (s *service) authenticated(handle func(http.ResponseWriter, *http.Request, *tenant) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, t := range s.tenants {
			if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+t.token)) == 1 {
				if err := handle(w, r, t); err != nil {
					fail(w, t, err)
				}
				return
			}
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(w, "unauthorized", http.StatusUnauthorized)
	}
}

// chat returns the conversation in the request's path. Its id starts with the tenant's name, so no other tenant can reach it.
func (s *service) chat(r *http.Request, t *tenant) *harness.Session {
	return s.harness.Session(t.name + "." + r.PathValue("id"))
}

// reply streams the answer to a message, as "text" and "tool" events and then one "done" or "error".
// A "retract" event takes that many bytes off the end of the text.
func (s *service) reply(w http.ResponseWriter, r *http.Request, t *tenant) error {
	text, err := readText(r)
	if err != nil {
		return err
	}
	// The request's context ends when the client disconnects, and that cancels the run.
	accepted := false
	for update, err := range s.chat(r, t).Stream(r.Context(), text, t.runOptions()...) {
		if !accepted && err != nil {
			return err
		}
		if !accepted {
			accepted = true
			beginEvents(w)
		}
		if sendUpdate(w, t, update, err) != nil {
			break // which cancels the run too
		}
	}
	return nil
}

// steer adds a message to the reply that is under way.
func (s *service) steer(w http.ResponseWriter, r *http.Request, t *tenant) error {
	text, err := readText(r)
	if err != nil {
		return err
	}
	if err := s.chat(r, t).Steer(r.Context(), text); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// history returns what the customer and the agent said, without the tool's results.
func (s *service) history(w http.ResponseWriter, r *http.Request, t *tenant) error {
	history, err := s.chat(r, t).History(r.Context())
	if err != nil {
		return err
	}
	if len(history) == 0 {
		http.NotFound(w, r)
		return nil
	}
	var said []map[string]string
	for _, m := range history {
		if m.Role != "tool" && m.Text != "" {
			said = append(said, map[string]string{"role": m.Role, "text": m.Text})
		}
	}
	writeJSON(w, said)
	return nil
}

type verdict struct {
	Urgent  bool   `json:"urgent" jsonschema:"Whether a person must answer today."`
	Summary string `json:"summary" jsonschema:"The problem, in one sentence."`
}

// triage judges one message, outside any conversation.
func (s *service) triage(w http.ResponseWriter, r *http.Request, t *tenant) error {
	text, err := readText(r)
	if err != nil {
		return err
	}
	v, _, err := harness.RunAs[verdict](r.Context(), s.harness, "Triage this message:\n\n"+text, t.runOptions()...)
	if err != nil {
		return err
	}
	writeJSON(w, v)
	return nil
}

// readText returns the text of a body such as {"text": "Hello"}.
func readText(r *http.Request) (string, error) {
	var message struct{ Text string }
	body, err := io.ReadAll(r.Body) // all of it, or net/http will not notice when the client disconnects
	if err == nil {
		err = json.Unmarshal(body, &message)
	}
	if err == nil && message.Text == "" {
		err = errors.New("the text is empty")
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", harness.ErrInvalid, err)
	}
	return message.Text, nil
}
