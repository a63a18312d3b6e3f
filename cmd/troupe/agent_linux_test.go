package main

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestRealAnUnconfinedAgentGetsItsVariables(t *testing.T) {
	troupe, outside := onBundled(t), tempFile(t, "outside", "seen")
	c := troupe("run", "--no-sandbox", "--env", "COLOUR=red", "--instructions", "Be brief.", "!bash echo $COLOUR $(cat "+outside+")")
	must.Contain(t, c.exits(exitOK).stdout.String(), "red seen")
}

func TestADescribedAgentKeepsTheSandboxFlags(t *testing.T) {
	troupe, outside := onBundled(t), tempFile(t, "outside", "seen")
	run := []string{"run", "--instructions", "Be brief.", "!bash cat " + outside}
	must.NotContain(t, troupe(run...).exits(exitOK).stdout.String(), "seen")
	must.Contain(t, troupe(append(run, "--allow-read", outside)...).exits(exitOK).stdout.String(), "seen")
}

func TestRealAnAgentCannotChooseAnotherJobsWorkspace(t *testing.T) {
	troupe, out, outside := onBundled(t), resultsPath(t), t.TempDir()
	shell(t, `mkdir a b; echo '{"prompt":"!bash rmdir a; ln -s `+outside+` a"}
		{"prompt":"!bash touch x","workspace":"a"}
		{"prompt":"!say fine","workspace":"b"}' >jobs`)
	troupe("batch", "jobs", "--out", out, "-p", "1").exits(exitFailed, "could have made")
	troupe("batch", "jobs", "--out", out, "--resume").exits(exitFailed, "could have made")
	must.Equal(t, lastRows(out)["3"].Response+shell(t, "ls "+outside), "fine")
}
