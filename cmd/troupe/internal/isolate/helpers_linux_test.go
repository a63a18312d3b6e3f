package isolate

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A site is a folder in which a test builds workspaces, and a batch's Workspaces.
type site struct {
	*testing.T
	*Workspaces
	dir string
}

// repo is a script that makes the repository w, and enters it.
const repo = `git init -q w; cd w; seq 20 >a; echo b >b; mkdir sub; echo c >sub/c; echo '*.log' >.gitignore; git add -A; git commit -qm first; `

func newSite(t *testing.T, script string, cfg Config, policy ...harness.Sandbox) *site {
	s := &site{T: t, dir: t.TempDir()}
	t.Cleanup(func() { s.sh("chmod -R u+rwx .") })
	s.sh(script)
	hosted := harness.Config{Launch: harness.Launch{Hosted: true, StateDir: t.TempDir(), APIKey: "key"}, Workspace: s.dir}
	if len(policy) > 0 {
		hosted.Sandbox = policy[0]
	}
	cfg.Harness = must.Get(harness.New(hosted))
	t.Cleanup(func() { must.OK(t, cfg.Harness.Close()) })
	for i, path := range cfg.Exclude {
		cfg.Exclude[i] = filepath.Join(s.dir, path)
	}
	s.Workspaces = must.Get(New(cfg))
	t.Cleanup(s.Close)
	return s
}

// sh runs a script as the user, outside the sandbox.
func (s *site) sh(script string) string {
	s.Helper()
	cmd := exec.Command("bash", "-ec", `git() { command git -c user.name=a -c user.email=a@b -c protocol.file.allow=always -c init.defaultBranch=main "$@"; }; `+script)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Env, cmd.Stderr = s.dir, append(os.Environ(), "HOME="+s.dir), &stderr
	out, err := cmd.Output()
	must.True(s, err == nil, "%s succeeds, but: %v: %s%s", script, err, out, &stderr)
	return string(out)
}

func (s *site) prepare(dir string, job Job) *Workspace {
	s.Helper()
	w := s.Open(filepath.Join(s.dir, dir))
	s.Cleanup(w.Close)
	setup, err := w.Prepare(must.Context(s), job)
	must.True(s, err == nil, "the workspace is prepared, but: %v: %+v", err, setup)
	return w
}

// try runs a script as an agent would.
func (s *site) try(w *Workspace, script string) harness.CommandResult {
	return must.Get(s.cfg.Harness.Exec(must.Context(s), harness.Command{Script: "set -e; " + script}, harness.WithWorkingDir(w.Dir())))
}

func (s *site) agent(w *Workspace, script string) string {
	s.Helper()
	r := s.try(w, script)
	must.True(s, r.ExitCode == 0, "%s succeeds, but: %+v", script, r)
	return r.Stdout
}

// patch returns the patch so far, and saves it in the site as "patch".
func (s *site) patch(w *Workspace) string {
	s.Helper()
	changed, err := w.Collect(must.Context(s))
	must.OK(s, err)
	var patch bytes.Buffer
	if changed {
		must.OK(s, w.WritePatch(must.Context(s), &patch))
	}
	must.Equal(s, changed, patch.Len() > 0)
	must.OK(s, os.WriteFile(filepath.Join(s.dir, "patch"), patch.Bytes(), 0o600))
	return patch.String()
}

// apply applies the saved patch in dir.
func (s *site) apply(dir string) { s.Helper(); s.sh("cd " + dir + "; git apply " + s.dir + "/patch") }

// describe is a script that prints the files and symlinks that a patch can hold.
const describe = `find . -name .git -prune -o -name '*.log' -o -type l -printf '%p -> %l\0' -o -type f -perm -100 -printf '%p runs\0' | sort -z | tr '\0' '\n'
	find . -name .git -prune -o -name '*.log' -o -type f -print0 | sort -z | xargs -0r cksum | cat -v`

// fingerprint covers every byte, mode and time in the site.
func (s *site) fingerprint() string {
	return s.sh(`{ find . -mindepth 1 ! -name patch -printf '%p %m %T@ %l\n'; find . -type f ! -name patch -exec cksum {} +; } | sort | cksum`)
}
