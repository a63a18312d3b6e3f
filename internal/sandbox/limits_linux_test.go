package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/messages"
)

// The scripts here take little, even if no limit holds.

func TestPassingALimit(t *testing.T) {
	for setting, c := range map[string]struct {
		policy  messages.Sandbox
		script  string
		cleanUp string
	}{
		"Sandbox.MaxProcesses": {messages.Sandbox{MaxProcesses: 20}, "for i in {1..60}; do sleep 400 & done; wait", "true | true | true"},
		"Sandbox.MaxMemory": {
			messages.Sandbox{MaxMemory: 32 << 20}, "for i in {1..6}; do dd if=/dev/zero bs=10M count=1 | sleep 400 & done; wait", ":",
		},
		"Sandbox.MaxTemp": {messages.Sandbox{MaxTemp: 4 << 20}, "head -c 3M /dev/zero | tee $TMPDIR/a >~/a; sleep 400", "sleep 0.3; rm ~/a"},
	} {
		t.Run(setting, func(t *testing.T) {
			s, neighbour := open(t, with(c.policy)), open(t, with(c.policy))
			others := neighbour.pid(daemon)
			r := s.run(c.script)
			must.Contain(t, r.Hint, "The command was ended", setting)
			must.Equal(t, r.Signal, "SIGKILL")
			must.Equal(t, s.run(c.cleanUp), sandbox.Result{})
			must.True(t, must.Alive(others), "another session's process lives on")
		})
	}
}

func TestOnlyTheHeaviestCommandIsEnded(t *testing.T) {
	s := open(t, with(messages.Sandbox{MaxProcesses: 20}))
	server := s.pid(daemon)
	heavy := s.pid("mkfifo go; { read <go; for i in {1..30}; do sleep 400 & done; wait; } & echo $!")
	write(t, "\n", 0, s.dir, "go")
	must.Eventually(t, func() bool { return !must.Alive(heavy) })
	must.Contain(t, s.run("true").Hint, "earlier commands", "20 processes")
	must.Equal(t, s.run("true").Hint, "")
	must.True(t, must.Alive(server), "the other command's process lives on")
}

func TestSharedPagesCountOnce(t *testing.T) {
	open(t, with(messages.Sandbox{MaxMemory: 64 << 20})).ok(python(t, `import os, time
data = b"a" * (20 << 20)
for _ in range(3): os.fork()
time.sleep(0.5)`))
}

// Until it runs its program, a child from vfork or posix_spawn has its parent's very memory. This one waits there for a FIFO.
func TestStartingAProgramDoesNotDoubleMemory(t *testing.T) {
	needsNamespaces(t) // a container refuses kcmp
	open(t, with(messages.Sandbox{MaxMemory: 64 << 20})).ok("mkfifo f; { sleep 1; : >f; } & " + python(t, `import os
data = b"a" * (40 << 20)
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, "f", os.O_RDONLY, 0)])`))
}

func TestKernelBoundsProcesses(t *testing.T) {
	needsNamespaces(t)
	const pidMax = "/proc/sys/kernel/pid_max"
	before := string(must.Get(os.ReadFile(pidMax)))
	s, bound, want := open(t, with(messages.Sandbox{MaxProcesses: 100})), "ulimit -u", 133
	if os.Geteuid() == 0 {
		s = open(t, with(messages.Sandbox{MaxProcesses: 4000}))
		bound, want = "cat "+pidMax, 5308 // above the least that a kernel for 512 CPUs accepts
	}
	got := s.ok(bound)
	must.Equal(t, string(must.Get(os.ReadFile(pidMax))), before)
	if got == strings.TrimSpace(before) {
		t.Skip("this kernel has one pid_max")
	}
	must.Equal(t, got, strconv.Itoa(want))
}

// memoryGroup returns the folder of a session's cgroup.
func memoryGroup(s session) string {
	if must.Get(confine.Check("/bin/bash")).NoCgroup != nil {
		s.t.Skip("this process may make no cgroup")
	}
	return s.ok(`g=$(grep -m1 -o '/.*troupe-.*' /proc/self/cgroup); ls -d /sys/fs/cgroup/memory$g 2>/dev/null || ls -d /sys/fs/cgroup$g`)
}

func TestKernelBoundsMemory(t *testing.T) {
	s := open(t, with(messages.Sandbox{MaxMemory: 16 << 20}))
	group := memoryGroup(s)
	const fill = "dd if=/dev/zero of=/dev/null bs=36M count=1 && echo filled" // which takes less time than lies between two checks
	for _, script := range []string{fill, fill + "; sleep 400", fill} {
		r := s.run(script)
		must.Equal(t, r.Stdout.Text, "")
		must.Contain(t, r.Hint, "The command was ended", "Sandbox.MaxMemory")
		s.pid(daemon) // beside which a command has a launcher
		must.Equal(t, s.ok("ls /proc/self/fd"), "0\n1\n2\n3")
	}
	must.Equal(t, s.run("head -c 40M /dev/zero | cksum >/dev/null"), sandbox.Result{})
	s.Close()
	must.Eventually(t, func() bool { return gone(group) })
}

func TestLargerDaemonOutlivesACommandThatTheKernelKills(t *testing.T) {
	s := open(t, with(messages.Sandbox{MaxMemory: 16 << 20}))
	group := memoryGroup(s)
	server := s.pid("mkfifo full; dd if=/dev/zero of=full bs=4M & exec 3<full; head -c1 <&3 >/dev/null; sleep 400 & echo $!")
	must.Contain(t, s.run("dd if=/dev/zero of=/dev/null bs=30M count=1; sleep 400").Hint, "The command was ended")
	must.True(t, must.Alive(server), "the other command's process lives on")
	s.Close()
	must.Eventually(t, func() bool { return gone(group) })
}

func TestSessionCanRemoveFilesThatFillItsMemory(t *testing.T) {
	temp := must.Get(os.MkdirTemp("/dev/shm", "troupe-test-")) //nolint:usetesting // it must be a tmpfs
	t.Cleanup(func() { must.OK(t, os.RemoveAll(temp)) })
	s := openIn(t, with(messages.Sandbox{MaxMemory: 16 << 20}), temp)
	memoryGroup(s)
	for range 3 {
		must.Contain(t, s.run("head -c 40M /dev/zero >>f").Hint, "Sandbox.MaxMemory")
	}
	must.Equal(t, s.run("rm f"), sandbox.Result{})
}

func TestSessionSeesOnlyItsOwnCgroup(t *testing.T) {
	s, other := open(t, byDefault), open(t, byDefault)
	own := memoryGroup(s)
	s.ok("cat " + own + "/memory.stat")
	s.refused("cat " + memoryGroup(other) + "/memory.stat")
	s.refused("exec 3>>" + own + "/cgroup.procs")
	s.refused("mkdir " + own + "/below")
}

func TestCgroupOfAKilledHostIsRemoved(t *testing.T) {
	s := open(t, byDefault)
	group := memoryGroup(s)
	if isCopy(t) {
		s.pid(daemon)
		fmt.Println(group)
		must.OK(t, unix.Kill(os.Getpid(), unix.SIGKILL))
	}
	host := copyOf(t)
	host.Env = append(host.Env, "TMPDIR="+t.TempDir())
	output, err := host.Output()
	if err == nil {
		t.Skip("on version 2, a program that this one starts may make no cgroup")
	}
	left := strings.TrimSpace(string(output))
	must.Equal(t, filepath.Dir(left), filepath.Dir(group))
	must.Eventually(t, func() bool { return gone(left) })
}

func TestKernelKillsCommandsBeforeTheHost(t *testing.T) {
	const score = "/proc/self/oom_score_adj"
	before := string(must.Get(os.ReadFile(score)))
	must.Equal(t, open(t, byDefault).ok("cat "+score), "1000")
	must.Equal(t, string(must.Get(os.ReadFile(score))), before)
}

func TestLimitsAreOnByDefault(t *testing.T) {
	limits := sandbox.WithDefaultLimits(messages.Sandbox{})
	must.True(t, limits.MaxMemory > 0 && limits.MaxMemory < 1<<50 && limits.MaxProcesses > 0, "%+v are this machine's", limits)
	must.Equal(t, limits.MaxTemp, 10<<30)
}

func TestSettingsThatCannotHold(t *testing.T) {
	for _, policy := range []messages.Sandbox{{MaxMemory: 1}, {MaxProcesses: 1}, {MaxTemp: 1}, {AllowHosts: []string{"localhost"}}} {
		must.Is(t, sandbox.CheckExternal(with(policy)), errors.ErrUnsupported)
		must.Is(t, sandbox.Check(sandbox.Options{Policy: policy, Unconfined: true}), errors.ErrUnsupported)
	}
	if !sandbox.HasNamespaces() {
		must.Is(t, sandbox.Check(with(messages.Sandbox{AllowHosts: []string{"localhost"}})), errors.ErrUnsupported)
	}
}

func TestGivenHomeCountsTowardsMaxTemp(t *testing.T) {
	s := open(t, sandbox.Options{Home: t.TempDir(), Policy: messages.Sandbox{MaxTemp: 1 << 20}})
	must.Contain(t, s.run("head -c 6M /dev/zero >~/a; sleep 400").Hint, "Sandbox.MaxTemp")
}
