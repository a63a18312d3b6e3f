package sandbox

import (
	"bytes"
	"context"
	_ "embed" // for enter.sh
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/messages"
)

//go:embed enter.sh
var enterScript string

const probeTimeout = time.Minute

// withFilter is a script that gives its command the bytes that $0 spells, on descriptor 9.
const withFilter = `exec "$@" 9< <(printf "$0")`

var workingBubblewraps struct {
	sync.Mutex
	byPath map[string]string // the program, by the value of PATH
}

func checkBubblewrap(opts Options) error {
	_, err := findBubblewrap(opts)
	return err
}

// confineCommands has dsh's plugin start each command in namespaces of its own.
func (s *Sandbox) confineCommands(e *External, dshHome string) error {
	program, err := findBubblewrap(s.opts)
	if err != nil {
		return err
	}
	if disk.WithinAny(program, e.Write) {
		return fmt.Errorf("sandbox: an agent could replace %s, which confines its commands; install bubblewrap elsewhere", program)
	}
	policy := s.opts.Policy
	etcArgs, mounts, links, err := s.mountEtc(filepath.Join(dshHome, "troupe-etc"), e.Read, s.access.links)
	if err != nil {
		return err
	}
	if e.Bwrap, err = newBwrapArgs(program, policy, symlinks(slices.Clone(links), e.Read)); err != nil {
		return err
	}
	e.Bwrap.allow(mounts, e.Write)
	e.Bwrap.Before = slices.Concat(e.Bwrap.Before, etcArgs, s.folder.ownDevices(), []string{"--dir", e.WorkDir})

	e.Notice = "Tools run in a sandbox. Use $TMPDIR for temporary files, since /tmp is read-only. " +
		"A command's processes end when its shell exits."
	if e.Mode == modeReadOnly {
		e.Notice += " The working directory is read-only."
	}
	if !policy.Network {
		e.Notice += " There is no network, and each shell has its own localhost: start a server and its client in one command."
	}
	e.Mode = modeUnconfined // or dsh would wrap each command again
	return nil
}

// newBwrapArgs has no --new-session. dsh starts each command in a new session, and ends it through its process
// group, which that option would take it out of. A terminal's shell needs to keep its own terminal.
func newBwrapArgs(program string, policy messages.Sandbox, symlinks []string) (*bwrapArgs, error) {
	path, err := findBash()
	if err != nil {
		return nil, fmt.Errorf("commands need bash: %w", err)
	}
	shell := []string{path, "--norc", "-p", "-c"} // which reads no file of its own

	// The host's network has its abstract sockets, and a read-only mount does not keep a command from a socket.
	filter, err := spelledFilters[!policy.Network && len(policy.ReadPaths) == 0]()
	if err != nil {
		return nil, err
	}
	before := slices.Concat(shell, []string{
		withFilter, filter, program, "--seccomp", "9", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1",
		"--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--dev", "/dev",
	})
	if !policy.Network {
		before = append(before, "--unshare-net")
	}
	for _, facts := range []string{"/sys/devices/system/cpu", "/sys/fs/cgroup"} {
		before = append(before, "--ro-bind-try", facts, facts)
	}
	// Root needs no capability to write to /proc/sys.
	readOnly := []string{"--proc", "/proc", "--remount-ro", "/proc", "--remount-ro", "/", "--"}
	return &bwrapArgs{Before: before, After: slices.Concat(symlinks, readOnly, shell, []string{enterScript, "sandbox"})}, nil
}

// wholeFolders is where a command has the read-only folders that hold a writable path.
const wholeFolders = "/.sandbox"

// allow mounts paths, which include write, so that no mount lies in another. bwrap follows symlinks on the way to
// a target, so an agent that can write to the outer folder could have the inner one cover the programs of enter.sh.
func (a *bwrapArgs) allow(paths, write []string) {
	for _, path := range paths {
		switch {
		case slices.Contains(write, path):
			a.Binds = append(a.Binds, bind{"--dev-bind-try", path, path})
		case containsAny(path, write):
			a.Binds = append(a.Binds, bind{"--ro-bind-try", path, wholeFolders + path})
			a.allowEntries(path, write)
		default:
			a.Binds = append(a.Binds, bind{"--ro-bind-try", path, path})
		}
	}
}

// allowEntries gives a command what dir has besides write.
// Git's own files get symlinks, since a mount is lost when git replaces its file.
func (a *bwrapArgs) allowEntries(dir string, write []string) {
	link := func(path, target string) { a.After = slices.Insert(a.After, 0, "--symlink", target, path) }
	isGits, packed := exists(dir, "HEAD"), filepath.Join(dir, "packed-refs")
	if isGits && !containsAny(packed, write) {
		link(packed, wholeFolders+packed) // git may make it at any time
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		switch path := filepath.Join(dir, entry.Name()); {
		case slices.Contains(write, path) || isGits && path == packed:
		case containsAny(path, write):
			if entry.IsDir() {
				a.allowEntries(path, write)
			}
		case entry.Type() == fs.ModeSymlink:
			if target, err := os.Readlink(path); err == nil {
				link(path, target)
			}
		case isGits && !entry.IsDir():
			link(path, wholeFolders+path)
		default:
			a.allow([]string{path}, nil)
		}
	}
}

// command returns the command line that runs argv, as the plugin makes it.
func (a *bwrapArgs) command(argv ...string) []string {
	var mounts, checks []string
	for _, b := range a.Binds {
		if info := new(unix.Stat_t); unix.Stat(b.Path, info) == nil {
			mounts = append(mounts, b.Option, b.Path, b.Target)
			checks = append(checks, b.Target, fmt.Sprintf("%d:%d", info.Dev, info.Ino))
		}
	}
	return slices.Concat(a.Before, mounts, a.After, checks, []string{"--"}, argv)
}

// spelledFilters holds the seccomp filters as formats for printf, by whether they allow Unix sockets.
var spelledFilters = map[bool]func() (string, error){false: spellFilter(false), true: spellFilter(true)}

func spellFilter(unixSockets bool) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		filter, err := confine.NamespaceFilter(unixSockets)
		var format strings.Builder
		for _, b := range filter {
			fmt.Fprintf(&format, `\%o`, b)
		}
		return format.String(), err
	})
}

// symlinks returns the options that make those of links that no mount has.
func symlinks(links, mounts []string) (args []string) {
	for _, link := range outermost(links) {
		if disk.WithinAny(link, mounts) || disk.WithinAny(link, []string{"/dev", "/proc"}) {
			continue
		}
		if target, err := os.Readlink(link); err == nil && !containsAny(link, mounts) {
			args = append(args, "--symlink", target, link)
		}
	}
	return args
}

// findBubblewrap remembers only success, so that a program need not restart once bubblewrap is installed.
func findBubblewrap(opts Options) (string, error) {
	path, _ := lookup(opts.Environ, "PATH")
	known := &workingBubblewraps
	known.Lock()
	defer known.Unlock()
	if program := known.byPath[path]; program != "" {
		return program, nil
	}
	program := findProgram("bwrap", filepath.SplitList(path))
	if program == "" {
		return "", unsupported(errors.New(`dsh needs bubblewrap, and there is no bwrap on PATH; install the package "bubblewrap"`))
	}
	if err := probe(program, findDefaults(opts)); err != nil {
		return "", unsupported(fmt.Errorf("dsh needs bubblewrap, and %s does not work here: %w; "+
			"let it make user namespaces and mount /proc (see docs/sandbox.md)", program, err))
	}
	if known.byPath == nil {
		known.byPath = map[string]string{}
	}
	known.byPath[path] = program
	return program, nil
}

// findProgram prefers the system's folders, because the others may lie in a workspace.
func findProgram(name string, dirs []string) string {
	system := slices.DeleteFunc(slices.Clone(systemPrograms), func(dir string) bool { return !slices.Contains(dirs, dir) })
	for _, dir := range slices.Concat(system, dirs) {
		if program, err := resolve(filepath.Join(dir, name)); err == nil && unix.Access(program.path, unix.X_OK) == nil {
			return program.path
		}
	}
	return ""
}

// probe runs a command with the whole set-up, since some systems grant the namespaces and then refuse a mount.
func probe(program string, system *defaults) error {
	args, err := newBwrapArgs(program, messages.Sandbox{}, symlinks(slices.Clone(system.links), system.paths))
	if err != nil {
		return err
	}
	args.allow(system.paths, nil)
	line := args.command("true")
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", []string{}, time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}
