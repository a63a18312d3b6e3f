package batch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

var one, two = Job{ID: ID{text: "1", number: true}, Prompt: "a"}, Job{ID: ID{text: "two"}, Prompt: "b"}

func rowOf(job Job, err error) Row {
	result := &harness.Result{FinalResponse: "你好 \"\x1b\u009b\u2028\xff", FinishReason: "completed", Usage: harness.Usage{InputTokens: 10, OutputTokens: 5}}
	return Row{ID: job.ID, JobHash: job.hash(), Outcome: NewOutcome(result, err, 1500*time.Millisecond)}
}

func lineOf(job Job, err error) string { return string(JSONLine(rowOf(job, err))) }

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "results")
	must.OK(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestARowOnDisk(t *testing.T) {
	job := Job{ID: ID{text: "12345678901234567890", number: true}, Prompt: "a"}
	must.Equal(t, lineOf(job, nil), `{"id":12345678901234567890,"response":"你好 \"\u001b\u009b\u2028�","finish_reason":"completed",`+
		`"usage":{"input_tokens":10,"output_tokens":5},"duration_ms":1500,"job_hash":"7361a6f4b374745deaf896ac72887d55"}`+"\n")
}

func TestTheLastRowOfAnUnchangedJobCounts(t *testing.T) {
	failure := errors.New("no")
	text := lineOf(one, failure) + lineOf(two, nil) + "\n" + lineOf(one, nil) + lineOf(two, failure)
	r := must.Get(OpenResults(save(t, "\uFEFF"+strings.ReplaceAll(text, "\n", "\r\n")), true))
	must.OK(t, r.Close())
	must.True(t, r.Succeeded(one), "a job whose last row is a success has succeeded")
	must.True(t, !r.Succeeded(two), "a job whose last row is a failure has not succeeded")
	must.True(t, !r.Succeeded(Job{ID: one.ID, Prompt: "changed"}), "a job whose prompt changed has not succeeded")
	must.True(t, !r.Succeeded(Job{ID: one.ID, Prompt: one.Prompt, Session: "moved"}), "a job whose session changed has not succeeded")
}

func TestLastRowTruncatedAtAnyByte(t *testing.T) {
	first, second, path := lineOf(one, nil), lineOf(two, nil), save(t, "")
	for cut := range len(second) {
		must.OK(t, os.WriteFile(path, []byte(first+second[:cut]), 0o600))
		r, err := OpenResults(path, true)
		must.OK(t, err)
		must.True(t, r.Succeeded(one), "the first row counts when the second is cut at byte %d", cut)
		must.True(t, r.Succeeded(two) == (cut == len(second)-1),
			"the second row counts only if just its newline is missing (cut at byte %d of %d)", cut, len(second))
		if !r.Succeeded(two) {
			must.OK(t, r.Append(rowOf(two, nil)))
		}
		must.OK(t, r.Close())
		must.Equal(t, string(must.Get(os.ReadFile(path))), first+second)
	}
}

func TestFilesThatAreNotResultsAreNotModified(t *testing.T) {
	for _, text := range []string{"notes", `"notes`, `{"id":1,"prompt":"a"}`, `{"id":1,` + "\n" + lineOf(one, nil)} {
		path := save(t, text)
		_, err := OpenResults(path, true)
		must.Contain(t, fmt.Sprint(err), "line 1 is not a result")
		must.Equal(t, string(must.Get(os.ReadFile(path))), text)
	}
}
