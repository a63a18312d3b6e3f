package dsh_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// asUser runs a script outside any sandbox.
func asUser(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "EMAIL=u@u", "GIT_AUTHOR_NAME=u", "GIT_COMMITTER_NAME=u")
	output, err := cmd.CombinedOutput()
	must.True(t, err == nil, "%q succeeds, but: %v: %s", script, err, output)
	return strings.TrimSpace(string(output))
}

func (tr *trial) checkGit(t *testing.T) {
	dir, tree := realTempDir(t), realTempDir(t)
	asUser(t, dir, "git init -q .; mkdir src; echo a >src/f; git add .; git commit -qm first; git worktree add -qb topic "+tree)
	const programs = "grep -rlx -e planted -e '.*fsmonitor.*' . --exclude='*.sample' --exclude='*.quarantined-*' || true"

	for _, top := range []string{dir, tree} {
		in := harness.WithWorkingDir(top)
		reply(t, tr.strict, "!bash git commit -q --allow-empty -m by-agent", in)
		must.Equal(t, asUser(t, top, "git log -1 --format=%s"), "by-agent")
		must.Contain(t, reply(t, tr.strict, "!bash git --no-pager log --format=%s", harness.WithWorkingDir(top+"/src")), "first")
		reply(t, tr.strict, "!bash echo planted >$(git rev-parse --git-path hooks)/pre-commit; git config core.fsmonitor x", in)
		must.Equal(t, asUser(t, dir, programs), "")

		reply(t, tr.strict, "!bash git init -q sub; git -C sub config core.fsmonitor x", in)
		must.Equal(t, asUser(t, top, "test -d sub/.git; "+programs), "")
	}
	if tr.Profile == "sdk" {
		reply(t, tr.strict, toolCall("write", "file_path", ".git/hooks/pre-push", "content", "planted"), harness.WithWorkingDir(dir))
		must.Equal(t, asUser(t, dir, "ls .git/hooks/pre-push.quarantined-* >/dev/null; "+programs), "")
	}
}

func (tr *trial) checkGoModules(t *testing.T) {
	dir := realTempDir(t)
	asUser(t, dshtest.Checkout(), "cp go.mod go.sum "+dir)
	tr.warmGo(t, dir)
	answer := reply(t, tr.strict, "!bash go build -x go.uber.org/multierr 2>&1 | grep -o -e 'compile .* -std' -e '-p go.uber.org/multierr'", harness.WithWorkingDir(dir))
	must.Contain(t, answer, "-p go.uber.org/multierr")
	must.NotContain(t, answer, "-std")
}

// warmGo has no deadline, since the first command on a machine compiles the standard library.
func (tr *trial) warmGo(t *testing.T, dir string) {
	must.Get(tr.strict.Exec(t.Context(), harness.Command{Script: "go list std"}, harness.WithWorkingDir(dir)))
}
