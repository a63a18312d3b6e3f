package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

func TestMain(m *testing.M) {
	if os.Getenv("TEST_DEMO") != "" {
		main()
		return
	}
	defer dshtest.ReportSkips()
	m.Run()
}

func demo(t *testing.T, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(must.Context(t), os.Args[0], args...)
	cmd.Env = append(append(os.Environ(), "TEST_DEMO=1"), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestOnTheFake(t *testing.T) {
	out := demo(t, nil)
	must.Contain(t, out, "FAKE", "not this time", "backoff", "rung shutdown", "rung eof")
	must.Equal(t, strings.Count(out, "A fake answer"), len(prompts))
}

func TestOnTheRealRuntime(t *testing.T) {
	launch := dshtest.Start(t).Stock(t)
	must.Equal(t, strings.Count(demo(t, launch.AddEnv, append([]string{"--", launch.Command}, launch.Args...)...), `"ok"`), len(prompts))
}

func TestOnDsh(t *testing.T) {
	dshtest.Require(t)
	out := demo(t, nil, "-dsh")
	must.Equal(t, strings.Count(out, "Scripted answer 1 "), len(prompts)+1)
	must.Contain(t, out, "Killing process", "signal: killed", "backoff", "Scripted answer 2 ", "rung shutdown")
}
