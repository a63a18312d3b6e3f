package batch

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

var one, two = jobs.Job{ID: jobs.NumberID(1), Prompt: "a"}, jobs.Job{ID: jobs.TextID("two"), Prompt: "b"}

func rowOf(job jobs.Job, err error) Row {
	result := &harness.Result{FinalResponse: "你好 \"\x1b\u009b\u2028\xff", FinishReason: "completed", Usage: harness.Usage{InputTokens: 10, OutputTokens: 5}}
	row := Row{ID: job.ID, JobHash: job.Hash(), Outcome: NewOutcome(result, err, time.Now())}
	row.StartedAt, row.DurationMS = time.Date(2027, 1, 2, 3, 4, 5, 6e6, time.UTC), 1500
	return row
}

func TestARowOnDisk(t *testing.T) {
	row := rowOf(one, nil)
	must.OK(t, row.ID.UnmarshalJSON([]byte("12345678901234567890")))
	row.Value = []byte("{\n\"a\": 1, \"a\": \"\\ud800\u009b\"}") // as a model may write it
	line := JSONLine(row)
	must.Equal(t, string(line), `{"id":12345678901234567890,"response":"你好 \"\u001b\u009b\u2028�","value":{"a":1,"a":"�\u009b"},"finish_reason":"completed",`+
		`"usage":{"input_tokens":10,"output_tokens":5},"started_at":"2027-01-02T03:04:05.006Z","duration_ms":1500,"job_hash":"7361a6f4b374745deaf896ac72887d55"}`+"\n")
	must.Equal(t, must.Get(ParseRow(line)).ID, row.ID)
}

func TestTheLastRowOfAnUnchangedJobCounts(t *testing.T) {
	var h History
	failure := errors.New("no")
	for _, row := range []Row{rowOf(one, failure), rowOf(two, nil), rowOf(one, nil), rowOf(two, failure)} {
		h.Add(must.Get(ParseRow(JSONLine(row))))
	}
	must.Equal(t, h.spent.Usage.Total(), 60)
	must.True(t, h.Succeeded(one), "a job whose last row is a success has succeeded")
	must.True(t, !h.Succeeded(two), "a job whose last row is a failure has not succeeded")
	for _, changed := range []jobs.Job{{Prompt: "changed"}, {Prompt: "a", Session: "s"}, {Prompt: "a", Model: "m"}, {Prompt: "a", Workspace: "/w"}} {
		changed.ID = one.ID
		must.True(t, !h.Succeeded(changed), "a job that has changed has not succeeded: %+v", changed)
	}
}

func TestChangedSettings(t *testing.T) {
	own := jobs.Job{ID: one.ID, Prompt: "a", Model: "own"}
	before := Settings{SettingModel: "small", SettingCheck: "1"}
	for name, c := range map[string]struct {
		job         jobs.Job
		err         error
		before, now Settings
		want        string
	}{
		"the same":                   {one, nil, before, before, "[]"},
		"changed, dropped and added": {one, nil, before, Settings{SettingModel: "large", "setup": "2"}, "[check model setup]"},
		"a job with its own model":   {own, nil, before, Settings{SettingModel: "large", SettingCheck: "1"}, "[]"},
		"fields that the check gets": {jobs.Job{ID: one.ID, Input: []byte(`{}`)}, nil, before, Settings{SettingModel: "small"}, "[check fields]"},
		"a job that runs again":      {one, errors.New("no"), before, Settings{}, "[]"},
		"a row of the first release": {one, nil, nil, before, "[check]"},
	} {
		var h History
		row := rowOf(c.job, c.err)
		row.Settings = c.before.of(c.job)
		h.Add(row)
		got := fmt.Sprint(h.Changed([]jobs.Job{c.job}, c.now, []string{SettingModel}))
		must.True(t, got == c.want, "%s: got %s, want %s", name, got, c.want)
	}
}

func TestJobsThatFailTogetherCountOnce(t *testing.T) {
	b := New(Options{Drain: t.Context(), Halt: t.Context(), MaxFailures: 3}, nil)
	before := time.Now().Add(-time.Second)
	for range 2 {
		b.noteEnd(time.Now(), io.EOF)
		b.noteEnd(before, io.EOF)
		must.OK(t, b.Status().Stopped)
	}
	b.noteEnd(time.Now(), io.EOF)
	must.Contain(t, fmt.Sprint(b.Status().Stopped), "3 jobs failed in a row")
}

func TestCachedInputHasItsOwnPrice(t *testing.T) {
	price := must.Get(ParsePrice("0.28, 0.028,0.42"))
	must.Equal(t, *price.Of(Usage{InputTokens: 1e6, CacheWriteTokens: 1e6, CacheReadTokens: 1e7, OutputTokens: 1e5, ReasoningTokens: 5e4}).Cost, 0.882)
}

func TestBadPricesAreRefused(t *testing.T) {
	for _, text := range []string{"", "1,2", "1,2,3,4", "1,2,3x", "1 2 3", "1,-2,3", "1,NaN,3", "1,2,Inf", "1,,3"} {
		_, err := ParsePrice(text)
		must.True(t, err != nil, "%q is refused", text)
	}
}
