//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/proc"
)

// namespaces are a session's own. They last as long as their first process, which
// reads a pipe from the host. When it exits, the kernel kills the others.
type namespaces struct {
	flags     uintptr // which they are
	pid       int
	pidfd     int
	input     *os.File
	ended     chan struct{} // closes once the first process is reaped
	ruleset   int
	key       pathsKey
	stopProxy func()  // nil without one
	cgroup    *cgroup // nil without one
}

// firstProcess returns a program that waits for the host to close its input, and leaves no zombies. It prefers
// cat, which starts in a third of a shell's time. cat goes on ignoring SIGCHLD, so the kernel reaps its children.
func firstProcess(shell string, keepDaemons bool) (path string, args []string) {
	script := `read -r _`
	if keepDaemons {
		script += `; while kill -0 -1; do sleep 1; done`
	} else if cat := filepath.Join(filepath.Dir(shell), "cat"); unix.Access(cat, unix.X_OK) == nil {
		return cat, []string{"cat"}
	}
	return shell, []string{"init", "--norc", "-c", script}
}

// needsUserNamespace is false for root, which in one could not use other users' files.
func needsUserNamespace() bool { return os.Geteuid() != 0 }

func newNamespaces(abi int, opts Options, paths Paths, shell string) (*namespaces, error) {
	n := &namespaces{
		flags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC, pidfd: -1, ruleset: -1,
		ended: make(chan struct{}), key: keyOf(paths),
	}
	if !opts.Network {
		n.flags |= unix.CLONE_NEWNET
	}
	if needsUserNamespace() {
		n.flags |= unix.CLONE_NEWUSER
	}
	n.cgroup, _ = newCgroup(opts.Limits) // without one, the host's checks still hold
	layout := newLayout(paths, opts, n.cgroup)
	fd, err := n.start(opts, layout, shell)
	if err != nil {
		n.cgroup.remove()
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "socket")
	defer func() { _ = socket.Close() }()
	if err := n.finish(abi, opts, layout, socket); err != nil {
		n.close(false)
		return nil, err
	}
	return n, nil
}

// start starts the first process, and returns a socket in its network.
func (n *namespaces) start(opts Options, layout layout, shell string) (socket int, err error) {
	output, input, err := os.Pipe()
	if err != nil {
		return -1, err
	}
	defer func() { _ = output.Close() }()

	program, args := firstProcess(shell, opts.KeepDaemons)
	c := new(child)
	socketStep := c.add("socket", unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC)
	prepare := func(starting uintptr) {
		c.add("setsid", unix.SYS_SETSID)
		c.setSignals(ignored) // commands can send it only those that it handles
		c.add("unshare", unix.SYS_UNSHARE, unix.CLONE_FILES)
		c.add("dup3", unix.SYS_DUP3, output.Fd(), 0)
		c.add("open "+os.DevNull, unix.SYS_OPENAT, 0, c.text(os.DevNull), unix.O_WRONLY)
		c.addChained("dup3", unix.SYS_DUP3, 1)
		c.add("dup3", unix.SYS_DUP3, starting, 2, unix.O_CLOEXEC)
		if needsUserNamespace() {
			c.writeFile("/proc/self/setgroups", "deny")
			c.writeFile("/proc/self/uid_map", fmt.Sprintf("%d %[1]d 1", os.Geteuid()))
			c.writeFile("/proc/self/gid_map", fmt.Sprintf("%d %[1]d 1", os.Getegid()))
		}
		c.limitPIDs(opts.Limits)
		c.add("close_range", unix.SYS_CLOSE_RANGE, 3, math.MaxUint32)
		c.buildTree(layout)
		c.dropPrivileges(0)
	}
	first, err := proc.StartMarked(opts.KeepDaemons, func(proc.Mark) (*os.Process, error) {
		return c.exec(n.flags, prepare, program, args, []string{"PATH=/usr/bin:/bin:/run/current-system/sw/bin"})
	})
	if socket = c.descriptor(socketStep); err != nil {
		closeFD(socket)
		_ = input.Close()
		return -1, err
	}
	n.pid, n.input = first.PID(), input
	n.pidfd, err = unix.PidfdOpen(n.pid, 0) // before the process can be reaped
	go func() {
		first.Wait()
		close(n.ended)
	}()
	if err != nil {
		closeFD(socket)
		_ = input.Close() // at which the process exits
	}
	return socket, os.NewSyscallError("pidfd_open", err)
}

// finish does what the host can do from outside.
func (n *namespaces) finish(abi int, opts Options, layout layout, socket *os.File) error {
	if !opts.Network {
		if err := bringUp(int(socket.Fd())); err != nil {
			return fmt.Errorf("starting the loopback: %w", err)
		}
	}
	if opts.Proxy != nil {
		listener, err := listenForProxy(socket)
		if err != nil {
			return fmt.Errorf("starting the proxy: %w", err)
		}
		n.stopProxy = opts.Proxy(listener)
	}
	root, err := unix.Open(n.path("/"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: n.path("/"), Err: err}
	}
	defer closeFD(root)
	n.ruleset, err = newTreeRuleset(abi, root, layout.writable(), opts.Network)
	return err
}

func listenForProxy(socket *os.File) (net.Listener, error) {
	if err := unix.Bind(int(socket.Fd()), &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: ProxyPort}); err != nil {
		return nil, err
	}
	if err := unix.Listen(int(socket.Fd()), unix.SOMAXCONN); err != nil {
		return nil, err
	}
	return net.FileListener(socket)
}

// path returns the host's path for one in the session.
func (n *namespaces) path(path string) string { return "/proc/" + strconv.Itoa(n.pid) + "/root" + path }

func (n *namespaces) hasEnded() bool {
	poll := []unix.PollFd{{Fd: int32(n.pidfd), Events: unix.POLLIN}}
	_, _ = unix.Poll(poll, 0)
	return poll[0].Revents != 0
}

// hasSharedMemory reports whether there are files in /dev/shm, which would end with the namespaces.
func (n *namespaces) hasSharedMemory() bool {
	var stat unix.Statfs_t
	return unix.Statfs(n.path("/dev/shm"), &stat) == nil && stat.Files-stat.Ffree > 1
}

// close ends the namespaces: at once, or with keep when their last daemon exits.
func (n *namespaces) close(keep bool) {
	if n.stopProxy != nil {
		n.stopProxy()
	}
	_ = n.input.Close()
	removed := make(chan struct{})
	go func() {
		<-n.ended
		n.cgroup.remove()
		close(removed)
	}()
	if !keep {
		_ = unix.PidfdSendSignal(n.pidfd, unix.SIGKILL, nil, 0)
		// It waits until all the others are reaped. One that has killed its own launcher is left to the machine's init.
		select {
		case <-removed:
		case <-time.After(100 * time.Millisecond):
		}
	}
	closeFD(n.pidfd, n.ruleset)
}

var shellVariable = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// launcher returns a shell that runs cmd as its child.
//
// It stays outside the pid namespace, so it must run nothing of the session's. It gets cmd's variables, such as LD_PRELOAD, under other names.
// spareFD is a descriptor below 10 that cmd does not need.
func launcher(cmd *exec.Cmd, spareFD int) *exec.Cmd {
	var env, names, export, others []string
	for i, entry := range cmd.Environ() {
		name := "TROUPE_" + strconv.Itoa(i)
		env, names = append(env, name+"="+entry), append(names, name)
		if shellVariable.MatchString(entry) {
			export = append(export, `"$`+name+`"`)
		} else {
			others = append(others, `"$`+name+`"`)
		}
	}
	script := "command export PWD " + strings.Join(export, " ")
	if others != nil {
		script += "; set -- /usr/bin/env -- " + strings.Join(others, " ") + ` "$@"`
	}
	// It is in the command's process group, and must outlast a "kill 0" that the command survives. A subshell drops these traps.
	// Its own stderr is closed, or it would report a kill as the command's output. It passes that kill on by its own end.
	script = fmt.Sprintf(`trap : HUP INT QUIT USR1 USR2 ALRM TERM; exec %d>&2 2>&-
		(exec 2>&%[1]d %[1]d>&-; %s; unset %s; exec "$@")
		status=$?; [ $status = 137 ] && kill -KILL $$; exit $status`, spareFD, script, strings.Join(names, " "))
	return &exec.Cmd{
		Path: "/bin/sh", Args: slices.Concat([]string{"sh", "-c", script, "sh", cmd.Path}, cmd.Args[1:]),
		Env: env, Dir: cmd.Dir, Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr,
	}
}

// tryNamespaces runs a command with the whole set-up, since some systems grant the namespaces and then refuse a mount.
func tryNamespaces(abi int, shell string) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	system := []string{"/bin", "/lib", "/lib64", "/usr", "/etc", "/nix", "/gnu", "/run/current-system", shell}
	s := &Session{Options: Options{Limits: Limits{Memory: 1 << 30, Processes: 64}}}
	defer s.Close()
	defer s.Stop()
	cmd := &exec.Cmd{Path: shell, Args: []string{"bash", "--norc", "-c", ":"}, Env: []string{"LANG=C"}, Dir: "/", Stdin: null, Stdout: null, Stderr: null}
	tree, err := s.start(Mode{Landlock: abi}, cmd, Paths{System: system, Links: system})
	if err != nil {
		return err
	}
	if state := tree.Wait(); state != nil && !state.Success() {
		return errors.New("a test command ended with " + state.String())
	}
	return nil
}
