// Package isolate gives a batch's jobs private copies of their workspaces, turns
// their changes into patches, and runs the commands that come before and after an agent.
//
// An agent controls all that is in its copy, including .git. So outside the sandbox git never runs
// there: this package reads the files itself, and gives them as data to a repository that no agent reaches.
package isolate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/tempdir"
)

// A Config says what happens around each job. With the zero value nothing does.
type Config struct {
	// Isolate gives jobs copies of their workspaces, without the files and folders in Exclude.
	Isolate bool
	Exclude []string
	// Setup and Check are scripts that Harness runs, each within Timeout unless that is zero.
	Setup, Check string
	SetupNetwork bool
	Timeout      time.Duration
	Harness      *harness.Harness
}

// Workspaces are those of one batch. They are safe for concurrent use.
type Workspaces struct {
	cfg     Config
	git     string       // the program
	temp    *tempdir.Dir // for the copies and the homes; nil if there are none
	exclude map[string]bool
}

// New checks that cfg can work here, and removes the copies that killed batches have left.
func New(cfg Config) (ws *Workspaces, err error) {
	ws = &Workspaces{cfg: cfg, exclude: map[string]bool{}}
	if cfg.Setup != "" || cfg.Check != "" {
		// Find out now, before anything is spent. Any other failure may not apply to a job's own workspace.
		if _, err := cfg.Harness.Exec(context.Background(), harness.Command{Script: ":"}); errors.Is(err, errors.ErrUnsupported) {
			return nil, fmt.Errorf("--setup and --check: %w", err)
		}
	}
	if !cfg.Isolate && cfg.Setup == "" {
		return ws, nil
	}
	if ws.git, err = exec.LookPath("git"); err != nil && cfg.Isolate {
		return nil, fmt.Errorf("--isolate needs git: %w", err)
	}
	launch := harness.BackendOf(cfg.Harness).Config().Launch           // a copy must not open what the sandbox hides
	redirected := []string{"/dev/stdin", "/dev/stdout", "/dev/stderr"} // the shell may have redirected them to the jobs or the results
	for _, path := range slices.Concat(cfg.Exclude, redirected, launch.Private, []string{launch.StateDir}) {
		if path != "" {
			ws.exclude[disk.Real(path)] = true
		}
	}
	var failures error
	for _, parent := range tempdir.Candidates() {
		tempdir.Sweep(parent, sandbox.WorkPrefix)
		if ws.temp, err = tempdir.New(parent, sandbox.WorkPrefix); err == nil {
			return ws, nil
		}
		failures = errors.Join(failures, err)
	}
	return nil, fmt.Errorf("cannot make a folder for the jobs' copies and homes (TMPDIR says where): %w", failures)
}

// Close removes the copies that are left, unless ws is nil. No agent may still be running.
func (ws *Workspaces) Close() {
	if ws != nil && ws.temp != nil {
		ws.temp.Remove()
	}
}

// A Job is what a Workspace needs to know of one.
type Job struct {
	// ID and Fields become the commands' variables.
	ID     string
	Fields map[string]string
	// Options are those of the job's run, so that the commands get the agent's sandbox.
	Options []harness.RunOption
	// Earlier, if set, is a patch from another copy to start with, such as the last one of the job's session.
	Earlier io.Reader
}

// A Workspace is where a job works, or the jobs of a session in turn. It is not safe for concurrent use.
type Workspace struct {
	all     *Workspaces
	source  string
	tracker *tracker // nil unless there is a copy
	home    string   // that the setup, the agent and the check share; empty without a setup
}

// Open returns a Workspace for the folder dir. It does nothing until it is prepared.
func (ws *Workspaces) Open(dir string) *Workspace { return &Workspace{all: ws, source: dir} }

// Dir returns the working directory of a prepared Workspace.
func (w *Workspace) Dir() string {
	if w.tracker != nil {
		return w.tracker.root.Name()
	}
	return w.source
}

// Options returns what a run needs to work in a prepared Workspace, and to find what the setup has installed.
func (w *Workspace) Options() []harness.RunOption {
	return []harness.RunOption{harness.WithWorkingDir(w.Dir()), harness.WithHome(w.home)}
}

// refreshIndex has git record the inodes of a copy's files. Until then, "git apply --index" and others take every file as changed.
const refreshIndex = "git -c core.fsmonitor= -c core.hooksPath=/dev/null status --untracked-files=no --no-renames"

// Prepare makes the copy if there is none yet, and runs the setup command, whose result
// is nil if there is no such command. If it returns an error, the agent must not run.
func (w *Workspace) Prepare(ctx context.Context, job Job) (setup *Result, err error) {
	fresh := w.all.cfg.Isolate && w.tracker == nil
	if fresh {
		if err := w.copy(ctx); err != nil {
			return nil, fmt.Errorf("cannot copy the workspace: %w", err)
		}
		_, _ = w.run(ctx, "", harness.Command{Script: refreshIndex}, Job{Options: job.Options}, nil) // most of git works without it
	}
	command := harness.Command{Script: w.all.cfg.Setup, Network: w.all.cfg.SetupNetwork}
	if command.Script != "" && w.home == "" {
		if w.home, err = os.MkdirTemp(w.all.temp.Path, "home-"); err != nil {
			return nil, fmt.Errorf("cannot make the job's home: %w", err)
		}
	} else if command.Network {
		command.Script = "" // it could run what the session's agent has written by now
	}
	if setup, err = w.run(ctx, "--setup", command, job, nil); err == nil && setup != nil && !setup.Passed {
		err = fmt.Errorf("--setup failed with exit code %d", setup.ExitCode)
		if setup.TimedOut {
			err = fmt.Errorf("--setup was not done within %v", w.all.cfg.Timeout)
		}
	}
	if err != nil || w.tracker == nil {
		return setup, err
	}

	if !fresh {
		err = w.tracker.scan(ctx, maxChanged) // what the last check and this setup made stays out of the patch
	} else if setup != nil {
		err = w.tracker.finishSetup(ctx)
	}
	if err == nil && fresh {
		err = w.tracker.ensureRepository(ctx)
	}
	if err != nil {
		return setup, fmt.Errorf("cannot read the copy of the workspace: %w", err)
	}
	if fresh && job.Earlier != nil {
		if err := w.tracker.apply(ctx, job.Earlier); err != nil {
			return setup, fmt.Errorf("cannot apply the saved patch: %w", err)
		}
	}
	return setup, nil
}

func (w *Workspace) copy(ctx context.Context) error {
	private, err := os.MkdirTemp(w.all.temp.Path, "")
	if err != nil {
		return err
	}
	w.tracker = &tracker{git: git{program: w.all.git, private: private}, source: w.source, exclude: w.all.exclude}
	if err = w.tracker.fill(ctx); err != nil {
		w.Close()
	}
	return err
}

// Collect records what the agent has changed since Prepare. It reports
// whether there is a patch, which also has the changes of the session's earlier jobs.
func (w *Workspace) Collect(ctx context.Context) (changed bool, err error) {
	if w.tracker == nil {
		return false, nil
	}
	if err := w.tracker.collect(ctx); err != nil {
		return false, fmt.Errorf("cannot make the patch: %w", err)
	}
	return len(w.tracker.changes) > 0, nil
}

// WritePatch writes the patch that Collect reported.
func (w *Workspace) WritePatch(ctx context.Context, out io.Writer) error {
	return w.tracker.writePatch(ctx, out)
}

// Check runs the check command, whose result is nil if there is no such command. Response is the agent's answer.
func (w *Workspace) Check(ctx context.Context, job Job, response string) (*Result, error) {
	return w.run(ctx, "--check", harness.Command{Script: w.all.cfg.Check}, job, map[string]string{"TROUPE_RESPONSE": response})
}

// Close removes the copy and the home.
func (w *Workspace) Close() {
	if w.home != "" {
		tempdir.RemoveAll(w.home)
		w.home = ""
	}
	if w.tracker != nil {
		w.tracker.remove()
		w.tracker = nil
	}
}
