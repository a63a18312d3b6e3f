package sandbox

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/messages"
)

func checkSystem(policy messages.Sandbox) error {
	mode, err := systemMode()
	if err == nil && mode.Fallback != nil && len(policy.AllowHosts) > 0 {
		return fmt.Errorf("Sandbox.AllowHosts needs namespaces, which this system refuses (%w): %w", mode.Fallback, errors.ErrUnsupported)
	}
	return err
}

// LogMode says how commands are confined here, if they can be.
func LogMode(log *zap.Logger) {
	mode, err := systemMode()
	switch {
	case err != nil:
	case mode.Fallback == nil:
		log.Info("sandbox: sessions have namespaces of their own", zap.Int("landlock", mode.Landlock),
			zap.Bool("memory_cgroup", mode.NoCgroup == nil), zap.NamedError("no_cgroup", mode.NoCgroup))
	default:
		log.Warn("sandbox: this system refuses namespaces, so sessions have only Landlock", zap.Int("landlock", mode.Landlock),
			zap.String("lacks", "a private /tmp, Sandbox.AllowHosts, read-only mounts, kernel bounds on processes and memory, and fast opens"),
			zap.NamedError("cause", mode.Fallback))
	}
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
	policy := opts.Policy
	session := &confine.Session{Options: confine.Options{Network: policy.Network, KeepDaemons: opts.KeepDaemons, Limits: limitsOf(policy)}}
	if hosts, _ := newAllowList(policy.AllowHosts); hosts != nil { // newAccess reports bad entries
		session.Proxy = hosts.serve
	}
	return confined{session, policy}
}

// confined starts commands through package confine.
type confined struct {
	session *confine.Session
	policy  messages.Sandbox
}

func (c confined) start(cmd *exec.Cmd, a *access, f *folder) (*proc.Tree, error) {
	if err := checkSystem(c.policy); err != nil {
		return nil, err
	}
	paths := a.paths(f)
	if paths.Temp = []string{f.path}; f.given != "" {
		paths.Temp = append(paths.Temp, f.given)
	}
	if HasNamespaces() {
		paths = a.withOwnFiles(paths, f)
	}
	if i := slices.Index(cmd.Env, "TMPDIR="+f.temp()); i >= 0 && a.ownsTemp() {
		cmd.Env[i] = "TMPDIR=" + sessionTemp // short, as a socket's path must be
	}
	return c.session.Start(cmd, paths)
}

func (c confined) limitHint(tree *proc.Tree) string {
	passed, earlier := c.session.Passed(tree)
	return limitHint(c.session.Limits, passed, earlier)
}

func (c confined) stopTree(tree *proc.Tree) { c.session.StopTree(tree) }
func (c confined) waitTree(tree *proc.Tree) { c.session.WaitTree(tree) }

func (c confined) idle() bool { return c.session.Idle() }
func (c confined) stop()      { c.session.Stop() }
func (c confined) close()     { c.session.Close() }
