// Package jobs reads and checks a file of jobs.
package jobs

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// A Job is one prompt to run.
type Job struct {
	ID        ID
	Prompt    string
	Session   string         // empty for a one-shot run
	Workspace string         // an absolute path; empty for the batch's
	Model     string         // empty for the batch's
	Timeout   time.Duration  // zero for the batch's
	Input     jsontext.Value // an object of all the job's fields; nil for a plain line of text
	Repeat    int            // counts from 1; zero if jobs are not repeated

	// HasDefaultID means that ID comes from its place in the file.
	HasDefaultID bool

	line   int    // where it starts in its file
	folder string // Workspace as the file has it, so that the hash stays the same when both are moved
}

// Check returns an error if j's prompt or session id is invalid.
func (j Job) Check() error {
	prompt := messages.Prompt{SessionID: j.Session, Content: []harness.Block{harness.Text(j.Prompt)}}
	_, err := prompt.Check()
	return err
}

// Hash identifies what the job asks for. Results files store it, so it must not change between releases.
func (j Job) Hash() string {
	// A session id holds neither a newline nor a NUL, so both are safe separators.
	head := j.Session
	if j.Workspace != "" || j.Model != "" {
		head += fmt.Sprintf("\x00%q%q", cmp.Or(j.folder, j.Workspace), j.Model)
	}
	sum := sha256.Sum256([]byte(head + "\n" + j.Prompt))
	return hex.EncodeToString(sum[:16])
}

// An ID is a JSON string or number, kept as written. The ids 7 and "7" name the same job.
type ID struct {
	text   string
	number bool
}

// TextID returns the id that is the JSON string text.
func TextID(text string) ID { return ID{text: text} }

// NumberID returns the id that is the JSON number n.
func NumberID(n int) ID { return ID{text: strconv.Itoa(n), number: true} }

func (id ID) String() string { return id.text }

// MarshalJSON returns id as a number or a string, whichever it was read as.
func (id ID) MarshalJSON() ([]byte, error) {
	if id.number {
		return []byte(id.text), nil
	}
	return json.Marshal(id.text)
}

// UnmarshalJSON reads a string or a number. Null changes nothing.
func (id *ID) UnmarshalJSON(data []byte) error {
	switch jsontext.Value(data).Kind() {
	case 'n':
		return nil
	case '0':
		*id = ID{text: string(data), number: true}
		return nil
	case '"':
		*id = ID{}
		return json.Unmarshal(data, &id.text)
	}
	return errors.New("is not a string or a number")
}
