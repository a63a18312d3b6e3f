package proc

import (
	_ "embed"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

//go:embed watchdog.sh
var watchdogScript string

// watch is what runs while anyone has called [Watch] and not yet released it.
var watch struct {
	sync.Mutex
	users    int
	watchdog *watchdog // nil if it could not be started
	stop     chan struct{}
	reaping  sync.WaitGroup
}

// Watch makes sure, until release is called, that no tree leaves a zombie, and that the host's death
// kills the trees that are not kept. It then also removes the folders whose paths start with prefix,
// unless that is empty. ok is false if the host's death would go unnoticed, as without /bin/sh.
func Watch(prefix string) (release func(), ok bool) {
	watch.Lock()
	defer watch.Unlock()
	if watch.users++; watch.users == 1 {
		stop := make(chan struct{})
		watch.stop = stop
		watch.reaping.Go(func() { reapOrphans(stop) })
	}
	if watch.watchdog == nil {
		watch.watchdog = startWatchdog()
	}
	if watch.watchdog != nil && prefix != "" {
		watch.watchdog.remove(prefix)
	}
	return sync.OnceFunc(unwatch), watch.watchdog != nil
}

func unwatch() {
	watch.Lock()
	defer watch.Unlock()
	if watch.users--; watch.users > 0 {
		return
	}
	close(watch.stop)
	watch.reaping.Wait()
	if watch.watchdog != nil {
		watch.watchdog.stop()
		watch.watchdog = nil
	}
}

// A watchdog is a shell that reads a pipe from the host, and acts when the pipe closes.
type watchdog struct {
	cmd      *exec.Cmd
	input    io.Writer
	prefixes map[string]bool
}

func startWatchdog() *watchdog {
	cmd := exec.Command("/bin/sh", "-c", watchdogScript, "troupe-watchdog", strconv.FormatUint(hostID, 10))
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"} // the host's PATH may lead into a workspace
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	Mark(unix.RLIM_INFINITY).set(cmd.Process.Pid) // so that it outlives a host that is killed as part of another host's tree
	return &watchdog{cmd: cmd, input: input, prefixes: map[string]bool{}}
}

func (w *watchdog) remove(prefix string) {
	if !w.prefixes[prefix] && !strings.Contains(prefix, "\n") {
		w.prefixes[prefix] = true
		_, _ = io.WriteString(w.input, prefix+"\n")
	}
}

func (w *watchdog) stop() {
	_ = w.cmd.Process.Signal(os.Kill)
	_ = w.cmd.Wait()
}
