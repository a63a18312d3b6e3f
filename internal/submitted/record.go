// Package submitted keeps runs that belong to a store, and not to a caller or a host.
//
// All that is known of such a run is in records in its conversation's log. Any program may send
// a request to the conversation's inbox, and whoever next has the lock copies it to the log.
// The same rules apply to both, so a request that is stored twice, or comes too late, changes nothing.
package submitted

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// The types of record that any program may send.
const (
	Submitted = sessionlog.RunPrefix + "submitted"
	Cancelled = sessionlog.RunPrefix + "cancelled"
	Steered   = sessionlog.RunPrefix + "steered"
	Decided   = sessionlog.RunPrefix + "decided"
)

// Damaged is the type of a note in an inbox, which says that the log cannot be read. It is never copied to the log.
const Damaged = sessionlog.RunPrefix + "damaged"

// The types of record that only a run's host writes.
const (
	Started    = sessionlog.RunPrefix + "started" // an attempt
	Progressed = sessionlog.RunPrefix + "progressed"
	Asked      = sessionlog.RunPrefix + "asked"  // a handler, about the Decision's subject
	Paused     = sessionlog.RunPrefix + "paused" // for a person, or for another host
	Ended      = sessionlog.RunPrefix + "ended"
)

// A Record is the data of an event about a run. Its type says which other field it has.
type Record struct {
	Type string `json:"-"`
	Run  string `json:"run"`

	Submission *Submission `json:"submission,omitzero"`
	Steering   *Steering   `json:"steering,omitzero"`
	Decision   *Decision   `json:"decision,omitzero"`
	Progress   *Progress   `json:"progress,omitzero"`
	Asks       []Ask       `json:"asks,omitzero"`
	Outcome    *Outcome    `json:"outcome,omitzero"`
	// HandedOver means that a run has paused for another host. Some of its agents may have work, even if others have Asks.
	HandedOver bool `json:"handedOver,omitzero"`
	// Log is the [store.Status.Log] of a log that is damaged.
	Log string `json:"log,omitzero"`
}

// A Submission is all of a run but its agent.
type Submission struct {
	Content     []wire.Block      `json:"content"`
	Tenant      string            `json:"tenant,omitzero"`
	Metadata    map[string]string `json:"metadata,omitzero"`
	Dir         string            `json:"dir,omitzero"`
	Schema      json.RawMessage   `json:"schema,omitzero"`
	TokenBudget *int              `json:"tokenBudget,omitzero"`
	TimeLimitMS int64             `json:"timeLimitMs,omitzero"`
}

// A Steering is a message for a run.
type Steering struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

// A Subject is what a person decides: whether a call may run, or the answers to its questions.
type Subject struct {
	CallID     string `json:"callId"`
	IsQuestion bool   `json:"isQuestion,omitzero"`
}

// An Ask is a Subject that a run waits for.
type Ask struct {
	Subject
	Approval  *wire.Approval      `json:"approval,omitzero"`
	Questions *messages.Questions `json:"questions,omitzero"`
}

// A Decision settles a Subject.
type Decision struct {
	Subject
	Allow   bool          `json:"allow,omitzero"`
	Reason  string        `json:"reason,omitzero"`
	Answers []wire.Answer `json:"answers,omitzero"`
}

// Progress is how far all of a run's attempts have come.
type Progress struct {
	Usage    wire.Usage `json:"usage"`
	Steps    int64      `json:"steps"`
	WorkedMS int64      `json:"workedMs"`
	// Value is the typed answer, if the model has given one since its last input.
	Value json.RawMessage `json:"value,omitzero"`
}

// Worked returns for how long hosts have worked on the run.
func (p Progress) Worked() time.Duration { return time.Duration(p.WorkedMS) * time.Millisecond }

// An Outcome is how a run ended.
type Outcome struct {
	FinalResponse string                 `json:"finalResponse,omitzero"`
	Value         json.RawMessage        `json:"value,omitzero"`
	FinishReason  string                 `json:"finishReason"`
	Model         string                 `json:"model,omitzero"`
	Err           *messages.EncodedError `json:"error,omitzero"`
}

// A request is a line of an inbox.
type request struct {
	Type string `json:"type"`
	Data Record `json:"data"`
}

// Parse returns the record that an event's type and data stand for.
func Parse(eventType string, data []byte) (Record, error) {
	record := Record{Type: eventType}
	if wire.Decode(data, &record) != nil {
		return record, store.ErrDamaged // the cause could quote a prompt
	}
	return record, nil
}

// Requests returns those in an inbox. One that cannot be read is skipped, or it would hold up all the others.
func Requests(inbox []byte) (records []Record) {
	for line := range bytes.Lines(inbox) {
		var r request
		if wire.Decode(line, &r) == nil {
			r.Data.Type = r.Type
			records = append(records, r.Data)
		}
	}
	return records
}
