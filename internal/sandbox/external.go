package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// CheckExternal is [Check] for dsh, which runs its tools itself. On Linux that takes bubblewrap.
func CheckExternal(opts Options) error {
	if opts.KeepDaemons {
		return fmt.Errorf("dsh ends a session's processes, so it cannot have Config.KeepDaemons: %w", errors.ErrUnsupported)
	}
	if err := refuseLinuxSettings(opts.Policy, "on dsh"); err != nil {
		return err
	}
	if err := CheckSettings(opts); err != nil || opts.Unconfined {
		return err
	}
	if _, _, err := policyPaths(opts, nil); err != nil {
		return err
	}
	return checkBubblewrap(opts)
}

// The modes of dsh's own sandbox.
const (
	modeUnconfined = "danger-full-access"
	modeWrite      = "workspace-write"
	modeReadOnly   = "read-only"
)

// External is a session's policy, as confine.mjs in package dsh reads it.
type External struct {
	Mode    string `json:"mode"` // of dsh's own sandbox, which wraps commands only where bwrap does not
	WorkDir string `json:"workDir"`
	// Output is a folder that the runtime writes to, and commands can only read.
	Output   string            `json:"output"`
	Read     []string          `json:"read"` // ends with Write
	Write    []string          `json:"write"`
	Refusals map[string]string `json:"refusals"`
	// A tool's own variables replace those of Env, but not those of AddedEnv.
	Env      map[string]string `json:"env"`
	AddedEnv map[string]string `json:"addedEnv"`
	Withheld []string          `json:"-"`      // tools that would reach past the policy
	Notice   string            `json:"notice"` // for the model
	Bwrap    *bwrapArgs        `json:"bwrap,omitempty"`
}

// pathRefusals holds what a file tool says of a path that is not in Read, or in Write.
var pathRefusals = map[string]string{
	"read":  "the sandbox allows no read of this path; the user can allow it with Sandbox.ReadPaths",
	"write": "the sandbox allows no write of this path; the user can allow it with Sandbox.WritePaths",
}

// bwrapArgs is the command line that goes before and after the bind mounts. The arguments of enter.sh follow it.
type bwrapArgs struct {
	Before []string `json:"before"`
	Binds  []bind   `json:"binds"`
	After  []string `json:"after"`
}

// A bind mounts a path of the host by one of bwrap's options. It is left out if the path is removed while a command starts.
type bind struct {
	Option string `json:"option"`
	Path   string `json:"path"`
	Target string `json:"target"`
}

// External returns the session's policy for dsh's plugin to apply. Of dsh's home, it allows the user's skills and
// instructions. It holds the values of variables, so it must not be logged.
func (s *Sandbox) External(dshHome string) (*External, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.prepare(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.folder.output(), 0o700); err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	s.external = true
	e := &External{
		Mode: modeUnconfined, WorkDir: s.access.workDir, Output: s.folder.output(),
		Refusals: pathRefusals,
		Env:      byName(environment(s.opts, s.access, s.folder, false)), AddedEnv: byName(policyVariables(s.opts)),
	}
	if s.opts.Unconfined {
		e.Read, e.Write = systemRoots(), systemRoots()
		return e, nil
	}

	paths := s.access.paths(s.folder)
	e.Write = outermost(mountable(paths.Write))
	dshHome = disk.Resolve(dshHome)
	ofDsh := []string{e.Output, filepath.Join(dshHome, "skills"), filepath.Join(dshHome, "AGENTS.md")}
	e.Read = outermost(mountable(slices.Concat(paths.System, paths.Read, ofDsh)))
	e.Read = slices.DeleteFunc(e.Read, func(path string) bool { return disk.WithinAny(path, e.Write) })
	e.Read = append(e.Read, e.Write...)
	if e.Mode = modeWrite; !disk.WithinAny(e.WorkDir, s.access.write) {
		e.Mode = modeReadOnly
	}
	if !s.opts.Policy.Network {
		e.Withheld = append(e.Withheld, "web_fetch", "web_search")
	}
	if runtime.GOOS == "darwin" {
		e.Env["TMPDIR"] = "/tmp" // dsh's Seatbelt profile cannot be given the session's own
	}
	return e, s.confineCommands(e, dshHome)
}

// mountable drops /proc and /dev, of which a command has its own.
func mountable(paths []string) []string {
	return slices.DeleteFunc(filesOnly(paths), func(path string) bool { return path == "/dev" })
}

func byName(env []string) map[string]string {
	values := make(map[string]string, len(env))
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); name != "" {
			values[name] = value
		}
	}
	return values
}
