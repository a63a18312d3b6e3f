package sandbox

import (
	"bytes"
	"context"
	_ "embed" // for enter.sh
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/disk"
)

//go:embed enter.sh
var enterScript string

const probeTimeout = time.Minute

// A bubblewrap is a bwrap that works here, with the options that every session has.
type bubblewrap []string

var workingBubblewraps struct {
	sync.Mutex
	byPath map[string]bubblewrap // by the value of PATH
}

func checkBubblewrap(opts Options) error {
	_, err := findBubblewrap(opts)
	return err
}

// confineCommands has dsh's plugin start each command in namespaces of its own.
func (s *Sandbox) confineCommands(e *external) error {
	b, err := findBubblewrap(s.opts)
	if err != nil {
		return err
	}
	if disk.WithinAny(b[0], e.Write) {
		return fmt.Errorf("sandbox: an agent could replace %s, which confines its commands; install bubblewrap elsewhere", b[0])
	}
	policy := s.opts.Policy
	links := slices.Clone(findDefaults(s.opts).links)
	for _, r := range resolveAll(slices.Concat([]string{s.workDir}, policy.ReadPaths, policy.WritePaths)) {
		links = append(links, r.links...)
	}
	e.Bwrap = b.args(policy.Network, e.WorkDir, symlinks(links, slices.Concat(e.Read, e.Write)))

	e.Notice = "Tools run in a sandbox. Use $TMPDIR for temporary files, since /tmp is read-only. " +
		"A command's processes end when its shell exits."
	if e.Mode == "read-only" {
		e.Notice += " The working directory is read-only."
	}
	if !policy.Network {
		e.Notice += " There is no network, and each shell has its own localhost: start a server and its client in one command."
	}
	return nil
}

// args has no --new-session. dsh starts each command in a new session, and ends it through its process group,
// which that option would take it out of. A terminal's shell needs to keep its own terminal.
func (b bubblewrap) args(network bool, workDir string, symlinks []string) *bwrapArgs {
	before := slices.Concat(b, []string{"--dev", "/dev", "--dir", workDir})
	if !network {
		before = append(before, "--unshare-net")
	}
	for _, facts := range []string{"/sys/devices/system/cpu", "/sys/fs/cgroup"} {
		before = append(before, "--ro-bind-try", facts, facts)
	}
	shell, _ := findBash() // without it, the probe fails
	return &bwrapArgs{Before: before, After: append(symlinks,
		// Root needs no capability to write to /proc/sys.
		"--proc", "/proc", "--remount-ro", "/proc", "--remount-ro", "/",
		"--", shell, "-p", "-c", enterScript, "sandbox",
	)}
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
func findBubblewrap(opts Options) (bubblewrap, error) {
	path, _ := lookup(opts.Environ, "PATH")
	known := &workingBubblewraps
	known.Lock()
	defer known.Unlock()
	if b := known.byPath[path]; b != nil {
		return b, nil
	}
	program := findProgram("bwrap", filepath.SplitList(path))
	if program == "" {
		return nil, unsupported(errors.New(`dsh needs bubblewrap, and there is no bwrap on PATH; install the package "bubblewrap"`))
	}
	common := bubblewrap{
		program, "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts",
		"--cap-drop", "ALL", "--die-with-parent", "--as-pid-1",
	}
	// Only root gains anything from a further user namespace, where it could mount the host's control groups.
	b := slices.Concat(common, bubblewrap{"--disable-userns"})
	err := b.probe(opts)
	if err != nil && os.Geteuid() != 0 {
		b, err = common, common.probe(opts)
	}
	if err != nil {
		return nil, unsupported(fmt.Errorf("dsh needs bubblewrap, and %s does not work: %w; "+
			"allow it user namespaces and a new /proc, as docs/sandbox.md describes (root needs version 0.8 or newer)", program, err))
	}
	if known.byPath == nil {
		known.byPath = map[string]bubblewrap{}
	}
	known.byPath[path] = b
	return b, nil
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
func (b bubblewrap) probe(opts Options) error {
	system := findDefaults(opts)
	args := b.args(false, "/", symlinks(slices.Clone(system.links), system.paths))
	var mounts, checks []string
	for _, path := range system.paths {
		if info := new(unix.Stat_t); unix.Stat(path, info) == nil {
			mounts = append(mounts, "--ro-bind", path, path)
			checks = append(checks, path, fmt.Sprintf("%d:%d", info.Dev, info.Ino))
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, b[0], slices.Concat(args.Before[1:], mounts, args.After, checks, []string{"--", "true"})...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = "/", []string{}, time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s (%w)", bytes.TrimSpace(output), err)
	}
	return nil
}
