package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/sandbox/files"
	"github.com/troupe/troupe/messages"
)

func needsNamespaces(t testing.TB) {
	if !sandbox.HasNamespaces() {
		t.Skip("this system has only the fallback")
	}
}

// TestMode keeps a fault in the set-up from passing as a system without namespaces.
func TestMode(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	sandbox.LogMode(zap.New(core))
	line := fmt.Sprint(logs.All()[0].Message, logs.All()[0].ContextMap())
	needs(t, "unshare")
	args := []string{"--mount-proc", "--pid", "--fork", "--net", "true"}
	if os.Geteuid() != 0 {
		args = append([]string{"--map-root-user"}, args...)
	}
	if exec.Command("unshare", args...).Run() == nil {
		must.Contain(t, line, "have namespaces", "memory_cgroup")
	} else {
		must.Contain(t, line, "only Landlock", "private /tmp", "cause")
	}
}

func TestOwnTemp(t *testing.T) {
	needsNamespaces(t)
	s, name := open(t, byDefault), fmt.Sprint("/tmp/troupe-test-", os.Getpid())
	tools := files.New(files.Access{Dir: s.dir, Paths: s.Paths, HostPath: s.HostPath})
	must.Get(tools.Write(t.Context(), "", files.WriteArgs{FilePath: name + "/a", Content: canary}))
	must.Equal(t, s.ok("cat "+name+"/a"), canary)
	s.ok("echo second >" + name + "/b; ln -s " + name + "/b link")
	must.Contain(t, must.Get(tools.Read(t.Context(), "", files.ReadArgs{FilePath: "link"})), "second")
	must.Equal(t, must.Get(s.Run(t.Context(), sandbox.Command{Script: "ls", Dir: name})).Stdout.Text, "a\nb\n")
	must.True(t, gone(name), "the host's /tmp is untouched")
	open(t, byDefault).refused("cat " + name + "/a")

	secret := write(t, canary, 0o644, t.TempDir(), "secret")
	s.ok("ln -s " + secret + " " + name + "/out")
	_, err := tools.Read(t.Context(), "", files.ReadArgs{FilePath: name + "/out"})
	must.Contain(t, fmt.Sprint(err), "Sandbox.ReadPaths")
}

func TestSocketInALongTemporaryFolder(t *testing.T) {
	needsNamespaces(t)
	temp := filepath.Join(t.TempDir(), strings.Repeat("a", 100))
	must.OK(t, os.Mkdir(temp, 0o700))
	t.Setenv("TMPDIR", temp)
	s := open(t, byDefault)
	address := strings.Trim(startServer(t, s, "AF_UNIX", "os.environ['TMPDIR'] + '/s'"), "'")
	must.Equal(t, s.ok(readUnix(t, address)), canary)
}

func TestOwnSocketsBesideAReadOnlyPath(t *testing.T) {
	s := open(t, with(messages.Sandbox{ReadPaths: []string{t.TempDir()}}))
	for _, address := range []string{"'s'", "os.environ['TMPDIR'] + '/s'"} {
		must.Equal(t, s.ok(readUnix(t, strings.Trim(startServer(t, s, "AF_UNIX", address), "'"))), canary)
	}
}

func TestUserHasTheSessionsHome(t *testing.T) {
	needsNamespaces(t)
	s := open(t, byDefault)
	must.Equal(t, s.ok("unset HOME; echo ~"), s.home())
	s.refused("echo >>/etc/passwd")
}

func TestSignalsInterruptNoFileCall(t *testing.T) {
	needsNamespaces(t)
	needs(t, "cc")
	s := open(t, byDefault)
	write(t, `#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static void ignore(int signal) {}
int main() {
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, 0);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, 0);
	for (int i = 0; i < 4000; i++)
		if (close(open("f", O_CREAT | O_WRONLY, 0600)) || chmod("f", 0700) || unlink("f")) return perror("f"), 1;
}`, 0o644, s.dir, "a.c")
	s.ok("cc a.c && ./a.out")
}

func TestKernelFilesOfTheHost(t *testing.T) {
	s := open(t, byDefault)
	must.Equal(t, s.run("cat /proc/cmdline /proc/keys /proc/timer_list /proc/tty/driver/* /proc/1/environ").Stdout.Text, "")
	s.refused("exec 3>>/proc/sys/vm/swappiness") // which would write nothing
}

func TestSessionOutlivesItsCommandsSignals(t *testing.T) {
	needsNamespaces(t)
	s := open(t, byDefault)
	server := s.pid(daemon)
	s.ok("for signal in HUP INT TERM KILL STOP; do kill -$signal 1; done")
	s.ok("(sleep 0 & echo $! >pid); while kill -0 $(<pid); do :; done") // an orphan is reaped
	must.True(t, must.Alive(server), "the session's processes live on")
}

func TestVariablesReachOnlyTheShell(t *testing.T) {
	needs(t, "cc")
	s := open(t, byDefault)
	write(t, "#include <stdio.h>\n__attribute__((constructor)) void f() { fputs(\"loaded\\n\", stderr); }", 0o644, s.dir, "a.c")
	s.ok("cc -shared -fPIC a.c -o a.so")
	preloading := openIn(t, with(messages.Sandbox{Env: []string{"LD_PRELOAD=" + s.dir + "/a.so"}}), s.dir)
	odd := open(t, with(messages.Sandbox{Env: []string{"a.b=c", "A= $(b) \"c\"\n'"}}))
	for range 2 { // beside a daemon, a command has a launcher
		must.Equal(t, preloading.run(":").Stderr.Text, "loaded\n")
		env := odd.ok("env")
		must.Contain(t, env, "a.b=c", "A= $(b) \"c\"\n'")
		must.NotContain(t, env, "TROUPE_")
		preloading.pid(daemon)
		odd.pid(daemon)
	}
}

// A new process has the host's arguments until it runs its program.
func TestStartingCommandsDoNotShowTheHost(t *testing.T) {
	needsNamespaces(t)
	s := open(t, byDefault)
	s.ok(python(t, `import os
if os.fork() == 0:
    file, seen = open("seen", "ab", 0), set()
    while True:
        try:
            newest = open("/proc/loadavg").read().split()[-1]
            arguments = open("/proc/" + newest + "/cmdline", "rb").read()
        except OSError: continue
        if arguments not in seen: file.write(arguments)
        seen.add(arguments)`))
	for range 200 {
		s.ok(":")
	}
	seen := string(must.Get(os.ReadFile(s.dir + "/seen")))
	must.Contain(t, seen, "bash")
	must.NotContain(t, seen, os.Args[0])
}

func TestNewEntryOfAPartlyAllowedFolder(t *testing.T) {
	top := t.TempDir()
	write(t, canary, 0o644, top, "state", "log")
	s := openIn(t, sandbox.Options{Private: []string{top + "/state"}}, top)
	s.refused("cat new")
	write(t, "a", 0o644, top, "new")
	must.Equal(t, s.ok("cat new"), "a")
}

// children counts this process's.
func children() (n int) {
	for _, list := range must.Get(filepath.Glob("/proc/self/task/*/children")) {
		pids, _ := os.ReadFile(list)
		n += len(strings.Fields(string(pids)))
	}
	return n
}

func TestIdleSessionsHoldLittle(t *testing.T) {
	if !alone(t) {
		return
	}
	needsNamespaces(t)
	must.OK(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128})) // at which four keep their namespaces
	var sessions []session
	for range 8 {
		s := open(t, byDefault)
		_, _, err := s.Paths()
		must.OK(t, err)
		sessions = append(sessions, s)
	}
	const watchdog = 1
	must.Eventually(t, func() bool { return children() == watchdog })
	for _, s := range sessions {
		s.ok("echo a >/tmp/f")
	}
	must.Eventually(t, func() bool { return children() == watchdog+4 })
	last := sessions[7]
	last.ok("mv /tmp/f /dev/shm")
	must.Equal(t, last.ok("cat /dev/shm/f"), "a")
	for _, s := range sessions {
		s.Close()
	}
	must.Eventually(t, func() bool { return children() == 0 })
}

func TestKeptDaemonsNamespacesEndWithIt(t *testing.T) {
	if !alone(t) {
		return
	}
	needsNamespaces(t)
	s := open(t, sandbox.Options{KeepDaemons: true})
	s.ok(`mkfifo go; (read <go; cat /proc/self/comm >"$PWD/out") &`) // by its full path, which lies in /tmp
	s.Close()
	write(t, "\n", 0, s.dir, "go")
	must.Eventually(t, func() bool { return children() == 0 })
	must.Equal(t, string(must.Get(os.ReadFile(s.dir+"/out"))), "cat\n")
}

// These programs ignore TMPDIR or HOME, or need files in /proc.
func TestProgramsThatNeedNamespaces(t *testing.T) {
	needsNamespaces(t)
	if testing.Short() {
		t.Skip("starts large programs")
	}
	for _, c := range []struct{ program, script, want string }{
		{"java", `echo 'class A { public static void main(String[] a) throws Exception {
			System.out.print(java.io.File.createTempFile("abc", "").getParent() + System.getProperty("user.home").equals(System.getenv("HOME")));
			} }' >A.java && java A.java`, "/tmptrue"},
		{"mvn", `echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version></project>' >pom.xml &&
			mvn -o validate`, "BUILD SUCCESS"},
		{"chromium", "chromium --version", "Chromium"},
	} {
		t.Run(c.program, func(t *testing.T) {
			needs(t, c.program)
			r := must.Get(open(t, byDefault).Run(t.Context(), sandbox.Command{Script: c.script}))
			must.Contain(t, r.Stdout.Text+r.Stderr.Text, c.want)
		})
	}
}
