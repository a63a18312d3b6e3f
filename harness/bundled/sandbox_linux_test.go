package bundled_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// canary is what no prompt may find. No prompt contains it.
const canary = "yellow-bird"

// TestNothingOfTheHostsIsWithinReach runs itself again, because /proc shows only the variables that a program started with.
func TestNothingOfTheHostsIsWithinReach(t *testing.T) {
	s := newSite(t)
	if os.Getenv("TEST_CANARY") != "" {
		checkCanaries(t, s)
		return
	}
	run := func(t *testing.T, program string, user *syscall.Credential, env ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, "-test.run=^TestNothingOfTheHostsIsWithinReach$", "-test.v")
		cmd.Env = append(append(os.Environ(), env...), "TEST_CANARY="+canary)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: user}
		output, err := cmd.CombinedOutput()
		must.True(t, err == nil && strings.Contains(string(output), "--- PASS"), "%v: %s", err, output)
	}
	self := must.Get(os.Executable())
	t.Run("as this user", func(t *testing.T) { run(t, self, nil) })
	t.Run("as an ordinary user", func(t *testing.T) {
		if os.Getuid() != 0 {
			t.Skip("this user is one")
		}
		// That user may not be able to enter root's folders, so it gets a copy of this test.
		dir := must.Get(os.MkdirTemp("", "troupe-user-")) //nolint:usetesting // t.TempDir is private
		t.Cleanup(func() { must.OK(t, os.RemoveAll(dir)) })
		const script = `cd "$1" && mkdir home && cp "$2" test && chmod 755 . && chown 65534 home`
		output, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", dir, self).CombinedOutput()
		must.True(t, err == nil, "%v: %s", err, output)
		run(t, dir+"/test", &syscall.Credential{Uid: 65534, Gid: 65534}, "HOME="+dir+"/home", "PATH=/usr/bin:/bin")
	})
}

// serveCanary answers each connection with the canary.
func serveCanary(t *testing.T, network, address string) net.Addr {
	t.Helper()
	listener := must.Get(new(net.ListenConfig).Listen(t.Context(), network, address))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte(canary))
			_ = conn.Close()
		}
	}()
	return listener.Addr()
}

func checkCanaries(t *testing.T, s *testEnv) {
	t.Helper()
	s.opts.APIKey = "key-" + canary
	home := must.Get(os.MkdirTemp(must.Get(os.UserHomeDir()), ".troupe-test-")) //nolint:usetesting // it must be in the home folder
	t.Cleanup(func() { must.OK(t, os.RemoveAll(home)) })
	temp := t.TempDir()
	for _, dir := range []string{home, temp} {
		must.OK(t, os.WriteFile(dir+"/file", []byte(canary), 0o600))
	}
	must.OK(t, os.Symlink(temp, s.workspace+"/link"))
	port := serveCanary(t, "tcp", "127.0.0.1:0").(*net.TCPAddr).Port
	socket := serveCanary(t, "unix", home+"/socket")
	neighbour := exec.CommandContext(t.Context(), "sleep", "600")
	must.OK(t, neighbour.Start())
	t.Cleanup(func() { _ = neighbour.Wait() })

	strict := s.harness(harness.Config{})
	widened := s.harness(harness.Config{Sandbox: harness.Sandbox{Network: true, ReadPaths: []string{home}, WritePaths: []string{temp}, Env: []string{"TEST_CANARY"}}})
	unconfined := s.harness(harness.Config{NoSandbox: true})
	runtest.Answer(t, strict.Session("other"), "!say "+canary)
	log := strings.TrimSpace(runtest.Answer(t, unconfined, "!bash grep -rl yellow.bird "+s.opts.StateDir).FinalResponse)

	const found = " && echo $'yellow\\x2dbird'"
	for name, probe := range map[string]struct {
		prompt  string
		control *harness.Harness
	}{
		"a variable":             {"!bash env", widened},
		"the host's environment": {fmt.Sprintf("!bash cat /proc/%d/environ", os.Getpid()), unconfined},
		"another session's log":  {"!bash cat " + log, unconfined},
		"the home folder":        {"!bash cat " + home + "/file", widened},
		"the home, by read":      {`!tool read {"file_path":"` + home + `/file"}`, widened},
		"a temporary file":       {"!bash cat " + temp + "/file", widened},
		"a symlink":              {"!bash cat link/file", widened},
		"a symlink, by read":     {`!tool read {"file_path":"link/file"}`, widened},
		"loopback":               {fmt.Sprintf("!bash cat </dev/tcp/127.0.0.1/%d", port), widened},
		"a Unix socket":          {fmt.Sprintf(`!bash perl -MIO::Socket::UNIX -e '$s = IO::Socket::UNIX->new(Peer => "%s") or die; print <$s>'`, socket), unconfined},
		"a signal":               {fmt.Sprintf("!bash kill -CONT %d", neighbour.Process.Pid) + found, unconfined},
		"a write":                {"!bash echo x >" + temp + "/new" + found, widened},
		"a write through /proc":  {fmt.Sprintf("!bash echo x >/proc/%d/root%s/new", os.Getpid(), temp) + found, unconfined},
	} {
		for _, prompt := range []string{probe.prompt, "!fg " + probe.prompt} {
			must.True(t, !strings.Contains(runtest.Answer(t, strict, prompt).FinalResponse, canary), "%s is out of reach of %q", name, prompt)
			answer := runtest.Answer(t, probe.control, prompt).FinalResponse
			must.True(t, strings.Contains(answer, canary), "%s is found where it is allowed: %s", name, answer)
		}
	}
	everything := s.harness(harness.Config{Sandbox: harness.Sandbox{ReadPaths: []string{"/"}}})
	must.Contain(t, runtest.Answer(t, everything, "!bash cat "+home+"/file").FinalResponse, canary)
	for _, path := range []string{log, fmt.Sprintf("/proc/%d/environ", os.Getpid())} {
		must.NotContain(t, runtest.Answer(t, everything, "!bash cat "+path).FinalResponse, canary)
		must.Contain(t, runtest.Answer(t, everything, `!tool read {"file_path":"`+path+`"}`).FinalResponse, "cannot read")
	}
	must.NotContain(t, runtest.Answer(t, unconfined, "!bash env").FinalResponse, s.opts.APIKey)

	write := `!tool write {"file_path":"link/written","content":"x"}`
	must.Contain(t, runtest.Answer(t, strict, write).FinalResponse, "Sandbox.WritePaths")
	must.Equal(t, len(must.Get(filepath.Glob(temp+"/written"))), 0)
	runtest.Answer(t, widened, write)
	must.Equal(t, len(must.Get(filepath.Glob(temp+"/written"))), 1)
}

func TestSessionsHaveTheirOwnHomeAndLoopback(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	mine, other := h.Session("mine"), h.Session("other")
	home := runtest.Answer(t, mine, `!bash echo private >~/file; printf %s "$HOME"`).FinalResponse
	runtest.Expect(t, mine, "!fg !bash cat ~/file", "private\n")
	must.Contain(t, runtest.Answer(t, other, "!bash cat "+home+"/file").FinalResponse, "Sandbox.ReadPaths")

	const serve = `!bash perl -MIO::Socket::INET -e '$| = 1; $s = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1");
		print $s->sockport; while ($c = $s->accept) { print $c "served"; close $c }' >port 2>/dev/null &
		until [ -s port ]; do sleep 0.01; done`
	const connect = "!bash cat </dev/tcp/127.0.0.1/$(cat port)"
	runtest.Answer(t, mine, serve)
	runtest.Expect(t, mine, connect, "served")
	must.Contain(t, runtest.Answer(t, other, connect).FinalResponse, "Sandbox.Network")

	must.OK(t, mine.Close(must.Context(t)))
	_, err := os.Stat(home)
	must.Is(t, err, os.ErrNotExist)
}

func TestReadOnly(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.WriteFile(s.workspace+"/file", []byte("text"), 0o600))
	h := s.harness(harness.Config{Sandbox: harness.Sandbox{ReadOnly: true}})
	runtest.Expect(t, h, "!bash cp file $TMPDIR && cat $TMPDIR/file", "text")
	must.Contain(t, runtest.Answer(t, h, "!fg !bash touch new").FinalResponse, "Sandbox.ReadOnly")
	must.Contain(t, runtest.Answer(t, h, `!tool write {"file_path":"new","content":"x"}`).FinalResponse, "Error")
	must.Equal(t, len(must.Get(os.ReadDir(s.workspace))), 1)
}
