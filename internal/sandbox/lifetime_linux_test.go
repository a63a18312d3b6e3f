package sandbox_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/sandbox"
)

// daemon leaves a process that has no parent, variables, group or stream in common with the shell, and prints its id.
const daemon = `echo $(env -i setsid sh -c 'trap "" TERM HUP; echo $$; exec sleep 400 >&- 2>&-' &)`

func TestExit(t *testing.T) {
	bothWays(t, func(t *testing.T, opts sandbox.Options) {
		s := open(t, opts)
		must.Equal(t, s.run("echo a; echo b >&2; exit 3"),
			sandbox.Result{Stdout: sandbox.Output{Text: "a\n"}, Stderr: sandbox.Output{Text: "b\n"}, ExitCode: 3})
		s.killedBy(unix.SIGTERM, "kill -TERM $$")

		s.ok("mkdir d")
		must.Equal(t, must.Get(s.Run(t.Context(), sandbox.Command{Script: "pwd", Dir: "d"})).Stdout.Text, s.dir+"/d\n")
		_, err := s.Run(t.Context(), sandbox.Command{Script: "pwd", Dir: "missing"})
		must.Is(t, err, os.ErrNotExist)
	})
}

func TestProcessesEndWithTheirSession(t *testing.T) {
	bothWays(t, func(t *testing.T, opts sandbox.Options) {
		s, neighbour := open(t, opts), open(t, opts)
		others := neighbour.pid(daemon)
		for _, end := range []func(){s.StopProcesses, s.Close} {
			pids := []int{s.pid(daemon), s.pid("sleep 400 & echo $!"), s.pid("yes >&2 & echo $!")}
			for _, pid := range pids {
				must.True(t, must.Alive(pid), "%d outlives its command", pid)
			}
			end()
			for _, pid := range pids {
				must.True(t, !must.Alive(pid), "%d has ended", pid)
			}
		}
		must.True(t, must.Alive(others), "another session's process lives on")
		_, err := s.Run(t.Context(), sandbox.Command{Script: "true"})
		must.Is(t, err, sandbox.ErrClosed)
		_, _, err = s.Paths()
		must.Is(t, err, sandbox.ErrClosed)
	})
}

func TestBackgroundProcessMayGoOnPrinting(t *testing.T) {
	s := open(t, byDefault)
	s.ok("mkfifo start done; (read <start; seq 100000; echo $? >done) &")
	must.Equal(t, s.ok("echo >start; cat done"), "0")
}

func TestKeepDaemons(t *testing.T) {
	if !alone(t) {
		return
	}
	bothWays(t, func(t *testing.T, opts sandbox.Options) {
		opts.KeepDaemons = true
		s := open(t, opts)
		pid := s.pid(daemon)
		s.StopProcesses()
		s.Close()
		must.True(t, must.Alive(pid), "the daemon lives on")
		must.OK(t, unix.Kill(pid, unix.SIGKILL))
		if !opts.Unconfined && sandbox.HasNamespaces() { // whose first process takes up to a second to notice
			must.Eventually(t, func() bool { return children() == 0 })
		}
	})
}

// pidIn waits for a command to write a process's id to a file.
func pidIn(t *testing.T, path string) (pid int) {
	must.Eventually(t, func() bool {
		content, _ := os.ReadFile(path)
		pid = must.HostPID(string(content))
		return pid != 0
	})
	return pid
}

func TestInterruptedCommand(t *testing.T) {
	bothWays(t, func(t *testing.T, opts sandbox.Options) {
		s := open(t, opts)
		earlier := s.pid(daemon)
		result := must.Get(s.Run(t.Context(), sandbox.Command{Script: "trap '' TERM; sleep 400", Timeout: 50 * time.Millisecond}))
		must.Equal(t, result, sandbox.Result{ExitCode: -1, Signal: "SIGKILL", TimedOut: true})
		must.True(t, must.Alive(earlier), "an earlier command's process lives on")

		for _, want := range []error{context.Canceled, sandbox.ErrClosed} {
			ctx, cancel := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() {
				_, err := s.Run(ctx, sandbox.Command{Script: "{ " + named + daemon + "; } >pid; sleep 400"})
				ended <- err
			}()
			pid := pidIn(t, s.dir+"/pid")
			if errors.Is(want, sandbox.ErrClosed) {
				s.Close()
			} else {
				cancel()
			}
			must.Is(t, must.Receive(t, ended), want)
			cancel()
			must.True(t, !must.Alive(pid), "the command's daemon has ended")
			must.OK(t, os.Remove(s.dir+"/pid"))
		}
	})
}

func TestNothingStaysOnDisk(t *testing.T) {
	dir, temp := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	s := openIn(t, byDefault, dir)
	must.Equal(t, len(must.Get(os.ReadDir(temp))), 0)
	s.ok("seq 100000; cd; mkdir -p a/b; >a/b/f; ln -s " + dir + " a/link; chmod 0 a/b; chmod 500 a .")
	s.Close()
	must.Equal(t, len(must.Get(os.ReadDir(temp))), 0)
	must.True(t, !gone(dir), "the working directory stays")
}

func TestFoldersOfDeadHostsAreRemoved(t *testing.T) {
	dir, temp := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	dead, live := write(t, "", 0o600, temp, "troupe-box-dead", "lock"), write(t, "", 0o600, temp, "troupe-box-live", "lock")
	for _, lock := range []string{dead, live} {
		must.OK(t, os.Chtimes(lock, time.Time{}, time.Now().Add(-time.Hour)))
	}
	held := must.Get(os.Open(live))
	defer func() { must.OK(t, held.Close()) }()
	must.OK(t, flock.Try(held, flock.Exclusive))

	openIn(t, byDefault, dir).ok("true")
	must.True(t, gone(filepath.Dir(dead)) && !gone(live), "only the dead host's folder is removed")
}

func TestFewDescriptors(t *testing.T) {
	if !alone(t) {
		return
	}
	must.OK(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128}))
	var commands sync.WaitGroup
	failures := make([]error, 64)
	for i := range failures {
		s := open(t, byDefault)
		commands.Go(func() { _, failures[i] = s.Run(t.Context(), sandbox.Command{Script: "seq 100000"}) })
	}
	commands.Wait()
	must.OK(t, errors.Join(failures...))

	// With none left, a command fails by itself.
	s := open(t, byDefault)
	var files []*os.File
	for file, err := os.Open(os.DevNull); err == nil; file, err = os.Open(os.DevNull) {
		files = append(files, file)
	}
	for _, file := range files {
		if result, err := s.Run(t.Context(), sandbox.Command{Script: "echo a"}); err != nil {
			must.Is(t, err, unix.EMFILE)
		} else {
			must.Equal(t, result.Stdout.Text, "a\n")
		}
		must.OK(t, file.Close())
	}
	must.Equal(t, s.ok("cat /etc/passwd >/dev/null && echo a"), "a")
}

func TestHostThatAdoptsOrphans(t *testing.T) {
	if !alone(t) {
		return
	}
	must.OK(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)) // as if it were PID 1
	own := exec.Command("sh", "-c", "exit 7")
	must.OK(t, own.Start())
	for _, opts := range []sandbox.Options{byDefault, unconfined} {
		s := open(t, opts)
		running, ended := s.pid(daemon), s.pid(daemon)
		must.OK(t, unix.Kill(ended, unix.SIGKILL))
		must.Eventually(t, func() bool { return gone(fmt.Sprint("/proc/", ended)) })
		s.Close()
		must.BeReaped(t, running)
	}
	must.Equal(t, must.As[*exec.ExitError](t, own.Wait()).ExitCode(), 7)
}

func TestHostIsKilled(t *testing.T) {
	if isCopy(t) {
		dir := os.Getenv("WORKSPACE")
		runtime := must.Get(proc.Start(proc.Spec{Command: "sh", Args: []string{"-c", "kill -STOP $$"}}))
		s := openIn(t, byDefault, dir)
		s.ok("mkdir ~/d; >~/d/f; chmod 500 ~/d")
		// This one runs a program once the host has gone.
		kept := openIn(t, sandbox.Options{KeepDaemons: true}, dir).pid("mkfifo go; (read <go; echo ran | cat >out) & echo $!")
		fmt.Println(kept, runtime.PID(), s.pid(daemon), openIn(t, unconfined, dir).pid(daemon))
		s.run("sleep 400")
	}
	dir, temp := t.TempDir(), t.TempDir()
	host := copyOf(t)
	host.Env = append(host.Env, "TMPDIR="+temp, "WORKSPACE="+dir)
	output := bufio.NewReader(must.Get(host.StdoutPipe()))
	must.OK(t, host.Start())
	var kept int
	var ended [3]int
	_, err := fmt.Fscan(output, &kept, &ended[0], &ended[1], &ended[2])
	must.OK(t, host.Process.Kill())
	_ = host.Wait()
	must.OK(t, err)

	must.Eventually(t, func() bool { return !slices.ContainsFunc(ended[:], must.Alive) })
	must.Eventually(t, func() bool { return len(must.Get(os.ReadDir(temp))) == 0 })
	must.True(t, must.Alive(kept), "the kept daemon lives on")
	write(t, "\n", 0, dir, "go")
	must.Eventually(t, func() bool { out, _ := os.ReadFile(dir + "/out"); return string(out) == "ran\n" })
}

func TestDaemonCannotAnswerItsOwnCalls(t *testing.T) {
	if isCopy(t) {
		openIn(t, sandbox.Options{KeepDaemons: true}, os.Getenv("WORKSPACE")).ok("mkfifo go; {\n" + python(t, fmt.Sprintf(`import ctypes, struct
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
install = lambda flags: ctypes.CDLL(None).syscall(%d, 1, flags, struct.pack("HP", 1, ctypes.addressof(allow)))
open("go").read()
print(install(0), install(%d))`, unix.SYS_SECCOMP, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)) + "\n} >out 2>&1 &")
		syscall.Exit(0)
	}
	python(t, "")
	dir, host := t.TempDir(), copyOf(t)
	host.Env = append(host.Env, "WORKSPACE="+dir)
	must.OK(t, host.Run())
	write(t, "", 0, dir, "go")
	var out []byte
	must.Eventually(t, func() bool { out, _ = os.ReadFile(dir + "/out"); return len(out) > 0 })
	must.Equal(t, string(out), "0 -1\n")
}

func TestBackgroundCommandsLeaveDescriptorsToOthers(t *testing.T) {
	if !alone(t) {
		return
	}
	must.OK(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128}))
	stays := func(s session) bool {
		r := s.run(named + "sleep 400 & echo $!")
		alive := must.Alive(must.HostPID(r.Stdout.Text))
		must.Equal(t, r.Hint == "", alive)
		return alive
	}
	// The host has eight places, and a session two.
	sessions := []session{open(t, byDefault), open(t, unconfined), open(t, byDefault), open(t, byDefault)}
	for _, s := range sessions {
		must.Equal(t, [3]bool{stays(s), stays(s), stays(s)}, [3]bool{true, true, false})
	}
	last := open(t, byDefault)
	must.Equal(t, last.run("true"), sandbox.Result{})
	must.True(t, !stays(last), "the host has no place left")
	sessions[0].Close()
	must.True(t, stays(last), "a closed session frees its places")
}

func TestDeepTreeIsRemoved(t *testing.T) {
	if !alone(t) {
		return
	}
	must.OK(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: 128}))
	s := open(t, byDefault)
	home := s.home()
	s.ok(`cd; mkdir -p $(printf '\377/%.0s' {1..300}) && chmod -R 500 .`)
	s.Close()
	must.True(t, gone(home), "the home folder is removed")
}
