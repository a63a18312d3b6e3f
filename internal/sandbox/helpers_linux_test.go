package sandbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

// canary is the secret in every file, variable and server that a test sets up.
const canary = "canary-7f3a"

// A session is a Sandbox that closes with its test.
type session struct {
	*sandbox.Sandbox
	t   testing.TB
	dir string
}

func open(t testing.TB, opts sandbox.Options) session { return openIn(t, opts, t.TempDir()) }

func openIn(t testing.TB, opts sandbox.Options, dir string) session {
	t.Helper()
	if opts.Environ == nil {
		opts.Environ = os.Environ()
	}
	must.OK(t, sandbox.Check(opts))
	s := session{sandbox.New(opts, dir), t, dir}
	t.Cleanup(s.Close)
	return s
}

func with(policy messages.Sandbox) sandbox.Options { return sandbox.Options{Policy: policy} }

var (
	byDefault  = sandbox.Options{}
	unconfined = sandbox.Options{Unconfined: true}
)

// bothWays runs a test with and without confinement.
func bothWays(t *testing.T, test func(*testing.T, sandbox.Options)) {
	t.Run("confined", func(t *testing.T) { test(t, byDefault) })
	t.Run("unconfined", func(t *testing.T) { test(t, unconfined) })
}

func (s session) run(script string) sandbox.Result {
	s.t.Helper()
	result, err := s.Run(must.Context(s.t), sandbox.Command{Script: script})
	must.OK(s.t, err)
	return result
}

// ok returns the output of a script that must succeed.
func (s session) ok(script string) string {
	s.t.Helper()
	r := s.run(script)
	must.True(s.t, r.ExitCode == 0, "%q succeeds, but: %+v", script, r)
	return strings.TrimSpace(r.Stdout.Text)
}

func (s session) home() string { return s.ok("echo $HOME") }

// refused runs a script that must fail, and not find the canary.
func (s session) refused(script string) sandbox.Result {
	s.t.Helper()
	r := s.run(script)
	must.True(s.t, r.ExitCode != 0 && r.ExitCode != 127, "%q is refused, but: %+v", script, r)
	must.NotContain(s.t, r.Stdout.Text, canary)
	must.NotContain(s.t, r.Stderr.Text, "Syntax", "syntax")
	return r
}

// killedBy checks that a signal ended a script's shell. The session must have no other process.
func (s session) killedBy(signal unix.Signal, script string) {
	s.t.Helper()
	must.Equal(s.t, s.run(script), sandbox.Result{ExitCode: -1, Signal: unix.SignalName(signal)})
}

// named is a script that goes before a process's id, to say whose id it is.
const named = `echo -n "$(readlink /proc/self/ns/pid) "; `

// pid runs a script that prints a process's id, and returns the host's id for that process.
func (s session) pid(script string) int {
	s.t.Helper()
	pid := must.HostPID(s.ok(named + script))
	must.True(s.t, pid != 0, "the process of %q is running", script)
	return pid
}

// python returns a script that runs code.
func python(t testing.TB, code string) string {
	program := "/usr/bin/python3" // starts much faster than a version manager's
	if gone(program) {
		program = "python3"
	}
	needs(t, program)
	return program + " -S - <<'END'\n" + code + "\nEND"
}

func needs(t testing.TB, programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
}

// write makes a file and its folders, and returns its path.
func write(t testing.TB, content string, mode os.FileMode, elem ...string) string {
	t.Helper()
	path := filepath.Join(elem...)
	must.OK(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.OK(t, os.WriteFile(path, []byte(content), mode))
	return path
}

func gone(path string) bool {
	_, err := os.Lstat(path)
	return os.IsNotExist(err)
}
