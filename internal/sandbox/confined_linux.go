package sandbox

import (
	"fmt"
	"os/exec"
	"slices"

	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/sandbox/confine"
)

func checkSystem() error {
	_, err := systemMode()
	return err
}

func systemMode() (mode confine.Mode, err error) {
	shell, err := findBash()
	if err != nil {
		return mode, fmt.Errorf("sandbox: commands need bash: %w", err)
	}
	if mode, err = confine.Check(shell); err != nil {
		return mode, unsupported(err)
	}
	return mode, nil
}

// HasNamespaces reports whether confined sessions get namespaces of their own here. Only then do [confine.Paths]' Mounts apply.
func HasNamespaces() bool {
	mode, err := systemMode()
	return err == nil && mode.Fallback == nil
}

func newProcesses(opts Options) processes {
	if opts.Unconfined {
		return &unconfined{keep: opts.KeepDaemons}
	}
	return confined{&confine.Session{Options: confine.Options{Network: opts.Policy.Network, KeepDaemons: opts.KeepDaemons}}}
}

// confined starts commands through package confine.
type confined struct{ session *confine.Session }

func (c confined) start(cmd *exec.Cmd, a *access, f *folder) (*proc.Tree, error) {
	if err := checkSystem(); err != nil {
		return nil, err
	}
	paths := a.paths(f)
	if HasNamespaces() {
		paths = a.withOwnFiles(paths, f)
	}
	if i := slices.Index(cmd.Env, "TMPDIR="+f.temp()); i >= 0 && a.ownsTemp() {
		cmd.Env[i] = "TMPDIR=" + sessionTemp // short, as a socket's path must be
	}
	return c.session.Start(cmd, paths)
}

func (c confined) stopTree(tree *proc.Tree) { c.session.StopTree(tree) }
func (c confined) waitTree(tree *proc.Tree) { c.session.WaitTree(tree) }

func (c confined) stop()  { c.session.Stop() }
func (c confined) close() { c.session.Close() }
