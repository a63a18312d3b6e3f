package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// CheckExternal is [Check] for dsh, which runs its tools itself. On Linux that takes bubblewrap.
func CheckExternal(opts Options) error {
	if opts.KeepDaemons {
		return fmt.Errorf("dsh ends a session's processes, so it cannot have Config.KeepDaemons (--keep-daemons): %w", errors.ErrUnsupported)
	}
	if err := checkVariables(opts.Policy.Env); err != nil || opts.Unconfined {
		return err
	}
	if _, _, err := policyPaths(opts, nil); err != nil {
		return err
	}
	return checkBubblewrap(opts)
}

// external is a session's policy, as confine.mjs in package dsh reads it.
type external struct {
	ID      string `json:"id"`
	Mode    string `json:"mode"` // in dsh's words
	WorkDir string `json:"workDir"`
	// Output is a folder that the runtime writes to, and commands can only read.
	Output string   `json:"output"`
	Read   []string `json:"read"` // none lies in Write
	Write  []string `json:"write"`
	// A tool's own variables replace those of Env, but not those of AddedEnv.
	Env      map[string]string `json:"env"`
	AddedEnv map[string]string `json:"addedEnv"`
	Withheld []string          `json:"withheld"` // tools that would reach past the policy
	Notice   string            `json:"notice"`   // for the model
	Bwrap    *bwrapArgs        `json:"bwrap,omitempty"`
}

// bwrapArgs is the command line that goes before and after the bind mounts. The arguments of enter.sh follow it.
type bwrapArgs struct {
	Before []string `json:"before"`
	After  []string `json:"after"`
}

// External returns the session's policy for dsh's plugin to apply. It holds the values of variables, so it must not be logged.
func (s *Sandbox) External() (any, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.prepare(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.folder.output(), 0o700); err != nil {
		return nil, fmt.Errorf("sandbox: %w", err)
	}
	e := &external{
		ID: s.folder.path, Mode: "danger-full-access", WorkDir: s.access.workDir, Output: s.folder.output(),
		Read: []string{}, Write: []string{}, Withheld: []string{},
		Env: byName(environment(s.opts, s.access, s.folder)), AddedEnv: byName(policyVariables(s.opts)),
	}
	if s.opts.Unconfined {
		return e, nil
	}

	paths := s.access.paths(s.folder)
	e.Write = outermost(mountable(paths.Write))
	e.Read = outermost(mountable(slices.Concat(paths.System, paths.Read, []string{e.Output})))
	e.Read = slices.DeleteFunc(e.Read, func(path string) bool { return disk.WithinAny(path, e.Write) })
	if e.Mode = "workspace-write"; !disk.WithinAny(e.WorkDir, s.access.write) {
		e.Mode = "read-only"
	}
	if !s.opts.Policy.Network {
		e.Withheld = append(e.Withheld, "web_fetch", "web_search")
	}
	if runtime.GOOS == "darwin" {
		e.Env["TMPDIR"] = "/tmp" // dsh's Seatbelt profile cannot be given the session's own
	}
	return e, s.confineCommands(e)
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
