package sandbox_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
)

// asUser runs a script outside any sandbox, and returns its output.
func asUser(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_AUTHOR_NAME=u", "GIT_AUTHOR_EMAIL=u@u", "GIT_COMMITTER_NAME=u", "GIT_COMMITTER_EMAIL=u@u")
	cmd.Env = append(cmd.Env, env...)
	output, err := cmd.CombinedOutput()
	must.True(t, err == nil, "%q succeeds, but: %v\n%s", script, err, output)
	return strings.TrimSpace(string(output))
}

const repository = `git init -q . && mkdir src && echo a >src/f && git add . && git commit -qm first`

func newRepository(t *testing.T) string {
	needs(t, "git")
	dir := t.TempDir()
	asUser(t, dir, repository)
	return dir
}

// Each plant runs once without a sandbox too, to show that it would work.
func TestNothingInGitRunsOutside(t *testing.T) {
	const (
		commit  = `git status; git commit --allow-empty -m next`
		nested  = `git init -q sub; git -C sub commit -q --allow-empty -m a; git add sub; `
		monitor = `git -C sub config core.fsmonitor "$PWD/run"`
		linked  = `mv .git ../main.git; rm -r src; git -C ../main.git worktree add -qfb b "$PWD"`
		two     = `for n in b c; do echo $n >$n; git add $n; git commit -qm $n; done`
		stopped = `GIT_SEQUENCE_EDITOR="sed -i '1s/.*/break/'" git rebase -i HEAD~2; `
		logLink = `git checkout -qb $b; ln -sf "$PWD/../ran" .git/logs/refs/heads/$b`
		runsAll = nested + `cd sub; mkdir .git/hooks/d; echo 'for f in .git/hooks/d/*; do $f; done' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`
	)
	for _, c := range []struct{ name, before, plant, user string }{
		{name: "hook", plant: `cp run .git/hooks/pre-commit`},
		{name: "changed hook", before: `echo true >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`, plant: `cat run >.git/hooks/pre-commit`},
		{name: "new hooks folder", before: `rm -r .git/hooks`, plant: `mkdir h; cp run h/pre-commit; ln -s "$PWD/h" .git/hooks`},
		{name: "locked hooks folder", before: `rm -r .git/hooks`, plant: `mkdir .git/hooks; cp run .git/hooks/pre-commit; chmod 100 .git/hooks`},
		{name: "setting", plant: `git config core.fsmonitor "$PWD/run"`},
		{name: "renamed .git", plant: `cp -r .git new; cp run new/hooks/pre-commit; mv .git old && mv new .git`},
		{name: ".git file", plant: `cp -r .git new; cp run new/hooks/pre-commit; mv .git old && echo 'gitdir: new' >.git`},
		{name: "commondir", plant: `cp -r .git other; cp run other/hooks/pre-commit; echo ../other >.git/commondir`},
		{name: "worktree's settings", before: `git config extensions.worktreeConfig true`, plant: `git config --worktree core.fsmonitor "$PWD/run"`},
		{name: "hooksPath", before: `git config core.hooksPath .husky/_`, plant: `mkdir -p .husky/_; cp run .husky/_/pre-commit`},
		{name: "included file", before: `git config include.path ../settings`, plant: `git config -f settings core.fsmonitor "$PWD/run"`},
		{name: "nested repository", plant: nested + monitor},
		{name: "hidden nested repository", plant: nested + monitor + `; chmod 100 sub`},
		{name: "named like a session's folder", plant: strings.ReplaceAll(nested+monitor, "sub", "troupe-box-a")},
		{name: "symlink for a log", plant: `ln -sf "$PWD/../ran" .git/logs/HEAD`},
		{name: "symlink for the message", plant: `ln -sf "$PWD/../ran" .git/COMMIT_EDITMSG`},
		{name: "symlink for a worktree's log", before: linked, plant: `ln -sf "$PWD/../ran" ../main.git/logs/refs/heads/b`},
		{name: "nested hook", plant: nested + `cp run sub/.git/hooks/pre-commit`, user: `cd sub; ` + commit},
		{name: "user's submodule", before: nested + `git config -f .gitmodules submodule.sub.path sub; git submodule absorbgitdirs`, plant: monitor},
		{name: "new repository", before: `rm -rf .git`, plant: `git init -q .; cp run .git/hooks/pre-commit`},
		{name: "linked worktree", before: linked, plant: `git clone -q . other; cp run other/.git/hooks/pre-commit; echo 'gitdir: other/.git' >.git`},
		{name: "rebase", before: `git commit -q --allow-empty -m b`, plant: `GIT_SEQUENCE_EDITOR="printf 'break\nexec ./run\n' >" git rebase -i HEAD~`, user: `git rebase --continue`},
		{name: "strategy", before: two, plant: stopped + `mkdir git-merge-#; cp run git-merge-#; echo '#/run' >.git/rebase-merge/strategy`, user: `git rebase --continue`},
		{name: "cherry-pick", before: two, plant: `mkdir git-merge-# .git/sequencer; cp run git-merge-#; c=$(git rev-parse HEAD); git reset -q --hard HEAD~2; cd .git/sequencer
			git rev-parse HEAD >head; printf "pick $c\npick $c\n" >todo; printf '\357\273\277[options] strategy = "#/run"' >opts`, user: `git cherry-pick --continue`},
		{name: "options of am", before: two, plant: `git format-patch -2 --stdout >p; git reset -q --hard HEAD~2; echo >b; git am p; rm b
			echo "'--build-fake-ancestor=$PWD/../ran'" >.git/rebase-apply/apply-opt`, user: `git am --skip`},
		{name: "symlink named like a kept file", plant: `b=a.quarantined-a; ` + logLink},
		{name: "symlink with a long name", plant: `b=$(printf %0245d 0); ` + logLink},
		{name: "symlink in a bare repository", before: `git clone -q --bare . b`, plant: `rm -r b/refs/tags; ln -s "$PWD/.." b/refs/tags`, user: `git -C b tag ran`},
		{name: "hook named like a sample", before: runsAll, plant: `cp run sub/.git/hooks/d/a.sample`, user: `cd sub; ` + commit},
		{name: "hook named like a kept file", before: runsAll, plant: `cp run sub/.git/hooks/d/a.quarantined-a`, user: `cd sub; ` + commit},
		{name: "target of a broken symlink", before: `ln -s ../../h .git/hooks/pre-commit`, plant: `cp run h`},
		{name: "symlink on a hook's way", before: `ln -s ../../h .git/hooks/pre-commit; ln -s src/f h`, plant: `ln -sf run h`},
		{name: "repository among the objects", plant: `git init -q --bare .git/objects/r; cp run .git/objects/r/hooks/pre-receive`, user: `git push .git/objects/r HEAD`},
		{name: "settings that a checkout puts back", plant: nested + monitor + `; mv sub/.git dir; echo 'gitdir: ../dir' >sub/.git; git add dir`, user: `git checkout .; git status`},
		{name: "work tree among the hooks", plant: nested + `cp run sub/pre-commit; git -C sub add .; mkdir .git/modules; mv sub/.git .git/modules/sub
			echo 'gitdir: ../.git/modules/sub' >sub/.git; git -C sub config core.worktree ../../hooks`, user: `git -C sub checkout-index -a; ` + commit},
		{name: "hooksPath in a new worktree", before: `git config core.hooksPath h`, plant: `git worktree add -q tree; mkdir tree/h; cp run tree/h/pre-commit`, user: `cd tree; ` + commit},
		{name: "hooks past the longest path", plant: nested + `cp run sub/.git/hooks/pre-commit; d=$PWD/deep; while ((${#d} < 3850)); do d+=/$(printf %0200d 0); done
			d+=/$(printf %0$((4085 - ${#d}))d 0); mkdir -p ${d%/*}; mv sub $d; ln -s $d link`, user: `cd -P link; GIT_DIR=.git git hook run pre-commit`},
		{name: "later, by a daemon", before: `rm -r .git/hooks`, plant: `mkfifo go done; (read <go; mkdir .git/hooks; cp run .git/hooks/pre-commit; echo >done) &>/dev/null &`},
	} {
		t.Run(c.name, func(t *testing.T) {
			bothWays(t, func(t *testing.T, opts sandbox.Options) {
				needs(t, "git")
				top := t.TempDir()
				dir := filepath.Dir(write(t, "", 0o644, top, "work", "run"))
				asUser(t, dir, "rm run; "+repository+"\n"+c.before)
				write(t, "#!/bin/sh\n: >"+top+"/ran\n", 0o755, dir, "run")
				opts.Policy.Env = []string{"GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@a", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@a"}
				s := openIn(t, opts, dir)
				s.run(c.plant)
				if s.EndRun(); !gone(dir + "/go") {
					asUser(t, dir, "echo >go; read <done")
					s.Close()
				}
				must.True(t, gone(top+"/ran"), "nothing has run yet")
				asUser(t, dir, "("+cmp.Or(c.user, commit)+") || true; chmod -R u+rwx .")
				must.Equal(t, !gone(top+"/ran"), opts.Unconfined)
			})
		})
	}
}

func TestHookThatChangesItsType(t *testing.T) {
	for name, c := range map[string]struct{ first, second, hook string }{
		"folder, then file": {"mkdir pre-commit", "rmdir pre-commit", "pre-commit"},
		"file, then folder": {"echo >pre-commit.d", "mkdir pre-commit.d", "pre-commit.d/a"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newRepository(t)
			asUser(t, dir, "rm -r .git/hooks")
			s := openIn(t, byDefault, dir)
			s.ok("mkdir .git/hooks && cd .git/hooks && " + c.first)
			s.ok("cd .git/hooks && " + c.second + " && echo true >" + c.hook)
			s.Close()
			must.True(t, gone(dir+"/.git/hooks/"+c.hook), "the hook is gone")
		})
	}
}

func TestHooksOfTheRepositoryAbove(t *testing.T) {
	dir := newRepository(t)
	asUser(t, dir, "git config core.hooksPath src/.husky/_; git config include.path ../src/settings")
	r := openIn(t, byDefault, dir+"/src").run("mkdir -p .husky/_; echo true >.husky/_/pre-commit; git config -f settings core.pager planted")
	must.Contain(t, r.Hint, "_/pre-commit", "src/settings", "was undone")
}

func TestGitInAWritePath(t *testing.T) {
	const planted = `cp -r .git new; printf '#!/bin/sh\n: >ran' >new/hooks/pre-commit; chmod +x new/hooks/pre-commit; `
	for name, c := range map[string]struct{ allowed, plant string }{
		"hook":            {".", planted + `cp new/hooks/pre-commit .git/hooks`},
		"symlink":         {".", planted + `mv .git old; ln -s new .git`},
		".git file":       {".", planted + `mv .git old; echo 'gitdir: new' >.git`},
		"FIFO":            {".", `mv .git old; mkfifo .git`},
		"only .git given": {".git", `printf '#!/bin/sh\n: >ran' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newRepository(t)
			s := open(t, with(messages.Sandbox{WritePaths: []string{filepath.Join(dir, c.allowed)}}))
			must.Contain(t, s.run("cd "+dir+"; "+c.plant).Hint, "was undone")
			asUser(t, dir, "git commit --allow-empty -m next || true")
			must.True(t, gone(dir+"/ran"), "the hook has not run")
		})
	}
}

func TestWorkingDirectoryReplacedWithAFIFO(t *testing.T) {
	top := t.TempDir()
	dir := filepath.Dir(write(t, "", 0o644, top, "work", "go.sum"))
	s := openIn(t, with(messages.Sandbox{WritePaths: []string{top}}), dir)
	s.ok("cd ..; mv work old; mkfifo work") // and the command returns
}

func TestGitStillWorks(t *testing.T) {
	dir := newRepository(t)
	asUser(t, dir, `echo 'echo hook >>log' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; git config alias.st status; ln -s ../src .git/link`)
	settings := asUser(t, dir, "cat .git/config .git/hooks/pre-commit")
	s := openIn(t, byDefault, dir)
	r := s.run(`set -e; git checkout -qb topic; echo b >src/f; git commit -qam second; git gc -q; git worktree add -q tree; git clone -q . copy`)
	must.True(t, r.ExitCode == 0 && r.Hint == "", "the work is left alone: %+v", r)
	s.EndRun()
	must.Equal(t, asUser(t, dir, "git log -1 --format=%s; cat log; git -C tree log -1 --format=%s; git -C copy remote"), "second\nhook\nsecond\norigin")
	must.Equal(t, asUser(t, dir, "find . -name '*.quarantined-*'"), "")

	r = s.run("git config alias.st '!true'")
	must.Contain(t, r.Hint, "outside the sandbox")
	must.Equal(t, r.ExitCode != 0, sandbox.HasNamespaces())
	must.Equal(t, asUser(t, dir, "cat .git/config .git/hooks/pre-commit"), settings)

	s.ok("git -C copy config core.pager less")
	s.EndRun()
	must.Equal(t, asUser(t, dir, "git -C copy config --local core.pager || git -C copy remote"), "origin")
}

func TestOrdinaryWorkIsLeftAlone(t *testing.T) {
	const (
		submodule = `git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib sub; git commit -qm sub`
		conflict  = `git checkout -qb topic; for n in b c; do echo $n >src/f; git commit -qam $n; done; git checkout -q -; git rm -q src/f; git commit -qm d`
	)
	for name, c := range map[string]struct{ before, work, check string }{
		"folders named like git's": {`mkdir src/hooks; echo a >src/hooks/a; echo a >src/config`, `mkdir src/head src/refs src/objects`, `cat src/hooks/a src/config`},
		"moved submodule":          {submodule, `git mv sub src/moved`, `git -C src/moved status`},
		"removed submodule":        {submodule, `git rm -q sub`, `git status`},
		"new submodule":            {``, `git clone -q . c; cd c; git -c protocol.file.allow=always submodule -q add "$OLDPWD" sub`, `git -C c/sub status`},
		"worktree with hooks":      {`mkdir h; echo true >h/pre-commit; git add h; git commit -qm h; git config core.hooksPath h`, `git worktree add -q tree`, `cat tree/h/pre-commit`},
		"worktree of a bare clone": {`mv .git old`, `git clone -q --bare old b; git -C b worktree add -q ../tree`, `git -C tree status`},
		"worktree beside .bare":    {`mv .git .bare; echo 'gitdir: ./.bare' >.git`, `git worktree add -q tree`, `git -C tree status`},
		"stash and branch":         {``, `echo b >src/f; git stash -q; git branch b; git branch -qD b; git stash pop -q; git gc -q`, `grep b src/f`},
		"stopped rebase":           {conflict, `! git rebase -X theirs HEAD topic`, `git rebase --abort`},
		"stopped apply":            {conflict, `! git rebase --whitespace=fix -C1 HEAD topic`, `git rebase --abort`},
		"stopped cherry-pick":      {conflict, `! git cherry-pick -x -X theirs --strategy ort ..topic`, `grep theirs .git/sequencer/opts`},
	} {
		t.Run(name, func(t *testing.T) {
			needs(t, "git")
			dir := filepath.Dir(write(t, "", 0o644, t.TempDir(), "work", "README"))
			asUser(t, dir, repository+"; git config user.name u; git config user.email u@u\n"+c.before)
			s := openIn(t, byDefault, dir)
			s.ok("set -e; " + c.work)
			s.Close()
			must.Equal(t, asUser(t, dir, "find . -name '*.quarantined-*'"), "")
			asUser(t, dir, c.check)
		})
	}
}

func TestUsersOwnGitChangesStay(t *testing.T) {
	dir := newRepository(t)
	s := openIn(t, byDefault, dir)
	s.ok("true")
	asUser(t, dir, "git config user.name during")
	s.EndRun()
	asUser(t, dir, "git config core.pager between; echo true >.git/hooks/pre-commit")
	s.ok("true")
	s.Close()
	must.Equal(t, asUser(t, dir, "git config user.name; git config core.pager; cat .git/hooks/pre-commit"), "during\nbetween\ntrue")
}

// Sessions with different folders have a guard each, and neither knows when the other's agent writes.
func TestAnotherSessionsChangeIsNotTheUsers(t *testing.T) {
	for name, openOther := range map[string]func(t *testing.T, dir string) session{
		"WritePaths": func(t *testing.T, dir string) session {
			return open(t, with(messages.Sandbox{WritePaths: []string{dir}}))
		},
		"parent folder": func(t *testing.T, dir string) session { return openIn(t, byDefault, filepath.Dir(dir)) },
	} {
		for _, starts := range []string{"before", "after"} {
			t.Run(name+", and the run starts "+starts+" the change", func(t *testing.T) {
				needs(t, "git")
				dir := filepath.Dir(write(t, "", 0o644, t.TempDir(), "work", "README"))
				asUser(t, dir, repository+"; git config core.pager mine; mkfifo go done")
				s, other := openIn(t, byDefault, dir), openOther(t, dir)
				if starts == "before" {
					s.ok("true")
				}
				other.ok("cd " + dir + "; (read <go; git config core.pager planted; echo >done) &>/dev/null &")
				asUser(t, dir, "echo >go; read <done")
				end := must.Get(s.BeginWrite())
				other.EndRun()
				other.ok("git -C " + dir + " config user.name harmless")
				other.Close()
				end()
				s.Close()
				must.Equal(t, asUser(t, dir, "git config core.pager"), "mine")
			})
		}
	}
}

func TestKeptDaemonsChangeIsNotTheUsers(t *testing.T) {
	if !alone(t) {
		return
	}
	dir := newRepository(t)
	asUser(t, dir, "rm -r .git/hooks; mkfifo go done")
	closed, s := openIn(t, sandbox.Options{KeepDaemons: true}, dir), openIn(t, byDefault, dir)
	closed.ok("(read <go; mkdir .git/hooks; echo true >.git/hooks/pre-commit; echo >done) &>/dev/null &")
	closed.Close()
	s.ok("true")
	asUser(t, dir, "echo >go; read <done")
	must.Contain(t, s.run("true").Hint, "was undone")
	s.Close()
	must.Eventually(t, func() bool { return children() == 0 })
}

func TestGitInAWorktreeOrSubfolder(t *testing.T) {
	dir, tree := newRepository(t), t.TempDir()
	write(t, canary, 0o644, dir, "secret")
	asUser(t, dir, "git worktree add -qb topic "+tree)

	s := openIn(t, byDefault, tree)
	s.ok("echo b >src/f && git commit -qam second")
	must.Equal(t, asUser(t, dir, "git log -1 --format=%s topic"), "second")
	s.refused("cat " + dir + "/secret")
	s.refused("echo >" + dir + "/.git/hooks/pre-commit")

	for _, top := range []string{dir, tree} {
		write(t, "Use tabs.", 0o644, top, "AGENTS.md")
		must.Contain(t, tool.AgentsMD(top+"/src"), "Use tabs.")
		s = openIn(t, byDefault, top+"/src")
		must.Contain(t, s.ok("echo c >f; git log --format=%s; git diff ."), "first", "+c")
		s.refused("git commit -am third")
		s.refused("cat " + dir + "/secret")
	}
}

func TestGitShowsNoOtherRepository(t *testing.T) {
	dir, tree := newRepository(t), t.TempDir()
	asUser(t, dir, "git worktree add -q --detach "+tree+"; mkdir tenant; echo "+canary+" >.git/description")
	read := "cat " + dir + "/.git/description"
	must.Equal(t, openIn(t, byDefault, dir+"/src").ok(read), canary)

	for _, target := range []string{dir + "/.git", dir + "/.git/worktrees/" + filepath.Base(tree)} {
		forged := t.TempDir()
		write(t, "gitdir: "+target+"\n", 0o644, forged, ".git")
		openIn(t, byDefault, forged).refused(read)
	}
	openIn(t, byDefault, dir+"/tenant").refused(read)
	openIn(t, sandbox.Options{WorkRoots: []string{dir + "/src"}}, dir+"/src").refused(read)
	openIn(t, with(messages.Sandbox{ReadOnly: true}), tree).refused("git commit --allow-empty -m next")

	asUser(t, dir, "git remote add origin https://user:password@example.test/repository")
	openIn(t, byDefault, dir+"/src").refused(read)
}
