package isolate

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
)

func TestCommandsKnowTheJob(t *testing.T) {
	s := newSite(t, "mkdir w; echo canary >secret", Config{
		Setup: `echo "$TROUPE_JOB_ID" >id`,
		Check: `cat id; echo "$TROUPE_JOB_FAIL_TO_PASS" >&2; echo "$TROUPE_RESPONSE"; cat ../secret`,
	})
	job := Job{ID: "$(touch x)'; ../\"", Fields: map[string]string{"id": "other", "fail-to pass": `["a"]`, "big": strings.Repeat("x", 1<<20), "nul": "\x00"}}
	w := s.prepare("w", job)
	check := must.Get(w.Check(must.Context(t), job, "`id`"))
	must.Contain(t, check.Output, job.ID+"\n[\"a\"]\n`id`\ncat: ../secret: ", "Sandbox.ReadPaths")
	must.True(t, !check.Passed && check.ExitCode == 1, "%+v failed", check)
	must.Equal(t, s.sh("ls w"), "id\n")
	must.Equal(t, s.patch(w), "")
}

func TestVariablesThatCannotBeSetAreErrors(t *testing.T) {
	job := Job{Fields: map[string]string{"big": strings.Repeat("x", 1<<20), "nul": "\x00", "a-b": "1", "a_b": "2"}}
	for name, why := range map[string]string{"BIG": "over 120 KiB", "NUL": "NUL byte", "A_B": "two of"} {
		_, err := variables("echo ${TROUPE_JOB_"+name+"}", job, nil)
		must.Contain(t, fmt.Sprint(err), "$TROUPE_JOB_"+name, why)
	}
}

func TestCommandsAreBounded(t *testing.T) {
	s := newSite(t, "mkdir w", Config{Setup: "echo no; exit 3", Check: "seq 100000"})
	w := s.Open(s.dir + "/w")
	setup, err := w.Prepare(must.Context(t), Job{})
	must.Equal(t, *setup, Result{ExitCode: 3, Output: "no\n"})
	must.Equal(t, fmt.Sprint(err), "--setup failed with exit code 3")
	check := must.Get(w.Check(must.Context(t), Job{}, ""))
	must.True(t, check.Passed && len(check.Output) == 64_000 && strings.HasSuffix(check.Output, "\n100000\n"), "the end of the output is kept")

	s.cfg.Check, s.cfg.Timeout = "sleep 600", time.Millisecond
	must.Equal(t, *must.Get(w.Check(must.Context(t), Job{}, "")), Result{ExitCode: -1, TimedOut: true})
}
