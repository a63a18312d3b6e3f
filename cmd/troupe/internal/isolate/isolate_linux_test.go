package isolate

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
)

var isolated = Config{Isolate: true}

func TestGitWorksInEachKindOfWorkspace(t *testing.T) {
	const second = repo + `echo more >>b; git commit -qam second; cd ..; `
	for name, kind := range map[string]struct{ script, dir, commits string }{
		"plain":             {repo, "w", "2"},
		"no commits":        {`git init -q w; seq 20 >w/a`, "w", "1"},
		"linked worktree":   {second + `git -C w worktree add -q ../x HEAD~`, "x", "2"},
		"of a bare clone":   {second + `git clone -q --bare w bare; git -C bare worktree add -q ../x main`, "x", "3"},
		"with a worktree":   {repo + `git worktree add -q ../x`, "w", "2"},
		"separate git dir":  {second + `git clone -q --separate-git-dir=g w x`, "x", "2"},
		"alternates":        {second + `git clone -qs w v; git clone -qs v x`, "x", "3"},
		"named git dir":     {second + `git clone -q --separate-git-dir=g w x; git -C x config core.worktree "$PWD/x"`, "x", "3"},
		"git dir inside":    {second + `git clone -q --separate-git-dir=g w x; mv g x/g; cd x; echo gitdir: g >.git; git config core.worktree ..; echo /g >>g/info/exclude`, "x", "3"},
		"sparse submodule":  {second + `git init -q x; git -C x submodule -q add ../w m; git -C x/m sparse-checkout set`, "x/m", "3"},
		"worktree's folder": {repo + `git worktree add -q ../x; seq 20 >../x/sub/a`, "x/sub", "2"},
		"borrowed worktree": {second + `git clone -qs w v; git -C v worktree add -q --detach ../x; echo s >x/staged; git -C x add staged`, "x", "3"},
		"shallow":           {second + `git clone -q --depth 1 file://$PWD/w x`, "x", "2"},
		"submodule":         {second + `git init -q x; git -C x submodule -q add ../w m`, "x/m", "3"},
		"subfolder":         {repo + `seq 20 >sub/a`, "w/sub", "2"},
		"ignored folder":    {repo + `echo '*' >.gitignore; mkdir x; seq 20 >x/a`, "w/x", "2"},
		"converted lines":   {repo + `echo '* text eol=crlf' >.gitattributes; git add -A; git commit -qm crlf; rm a; git checkout -q a`, "w", "3"},
		"sparse":            {repo + `git sparse-checkout set --sparse-index`, "w", "2"},
		"no repository":     {`mkdir w; seq 20 >w/a`, "w", "2"},
		"broken link":       {`mkdir w; seq 20 >w/a; echo gitdir: /nowhere >w/.git`, "w", "2"},
		"empty":             {`mkdir w`, "w", "2"},
		"through a link":    {repo + `ln -s w ../x`, "x", "2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, kind.script, isolated)
			before, w := s.fingerprint(), s.prepare(kind.dir, Job{})
			must.Equal(t, s.agent(w, describe), s.sh("cd "+kind.dir+"; "+describe))
			must.Equal(t, s.patch(w), "")
			commits := s.agent(w, `printf '21\r\n' | tee -a a >new; git add -A; git commit -qm work; cp new later
				git fsck >&2; git gc -q; git status -s; git rev-list --count HEAD`)
			must.Equal(t, commits, "?? later\n"+kind.commits+"\n")
			s.patch(w)
			want, dir := s.agent(w, describe), w.Dir()
			w.Close()
			must.Equal(t, s.sh("test ! -e "+dir+"; ls "+s.temp.Path), "lock\n")
			must.Equal(t, s.fingerprint(), before)
			if name == "broken link" {
				s.sh("rm w/.git")
			}
			s.apply(kind.dir)
			must.Equal(t, s.sh("cd "+kind.dir+"; "+describe), want)
		})
	}
}

func TestGitSeesNoChangeInACopy(t *testing.T) {
	const script = repo + `git clone -q . ../m; git submodule -q add ../m m
		echo '*.bat text eol=crlf' >sub/.gitattributes; printf 'a\r\n' >sub/a.bat; git add -A; git commit -qm more`
	// Unlike "git status", these trust the index's record of each file's inode, as "git apply --index" does.
	const changed = `git diff-files --name-only; test ! -d m || git -C m diff-files --name-only`
	s := newSite(t, script, isolated)
	for _, dir := range []string{"w", "w/sub"} {
		must.Equal(t, s.agent(s.prepare(dir, Job{}), changed+"; git status -s"), "")
	}
}

func TestAnAgentReachesOnlyItsOwnCopy(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	must.OK(t, os.WriteFile(temp+"/allowed", []byte("control"), 0o600))
	cfg := Config{Isolate: true, Exclude: []string{"w/results", "w/results.files"}}
	s := newSite(t, repo+`mkdir results.files; echo r | tee results results.files/1; git add results; ln -s $PWD/a link`, cfg, harness.Sandbox{WritePaths: []string{temp}})
	w, other := s.prepare("w", Job{}), s.prepare("w", Job{})
	must.Equal(t, s.agent(w, "cat "+temp+"/allowed b; ls"), "controlb\na\nb\nlink\nsub\n")
	for _, path := range []string{s.dir + "/w/a", "link", other.Dir() + "/a", w.tracker.spool.file.Name()} {
		s.sh("cd " + w.Dir() + "; cat " + path)
		for _, script := range []string{"cat " + path, "echo x >>" + path} {
			stderr := s.try(w, script).Stderr
			must.True(t, regexp.MustCompile("Permission denied|No such file|Read-only").MatchString(stderr), "%q is refused, but: %s", script, stderr)
		}
	}
	s.agent(w, "git checkout results")
	must.Equal(t, s.patch(w), "")
}

func TestNothingInAWorkspaceBringsInWhatIsOutside(t *testing.T) {
	const other = `git init -q other; echo canary >other/f; git -C other add f; git -C other commit -qm canary; git -C other worktree add -q ../linked
		git -C other config user.name canary; O=$PWD/other; ` + repo
	for name, script := range map[string]string{
		"file":         `rm -rf .git; echo "gitdir: $O/.git" >.git`,
		"its worktree": `cp ../linked/.git sub`,
		"symlink":      `ln -s $O/.git sub/.git`,
		"commondir":    `echo $O/.git >.git/commondir; echo $PWD/.git >.git/gitdir`,
		"entries":      `ln -s $O .git/x; ln -sf $O/.git/config .git/config; git -C $O config core.worktree $O`,
		"alternates":   `echo $O/.git/objects >.git/objects/info/alternates; ln -s $O/.git/refs/heads/main .git/refs/heads/x`,
		"itself":       `mkdir .git/x; echo gitdir: .. >.git/x/.git; git config core.worktree x`,
		"objects":      `rm -r .git/objects; ln -s $O/.git/objects .git`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, other+script, isolated)
			before, w := s.fingerprint(), s.prepare("w", Job{})
			const search = `grep -rl canary . || true; git cat-file --batch-all-objects --batch 2>&1 | grep -a canary || true`
			must.Equal(t, s.agent(w, search), "")
			must.Contain(t, s.sh("cd other; "+search), ".git/config", "\ncanary\n")
			must.Equal(t, s.fingerprint(), before)
		})
	}
}

func TestOtherResultsAreNotCopied(t *testing.T) {
	s := newSite(t, repo+`mkdir sub/r.files sub/r.files.old-1 own.files; echo '*' >sub/r.files/.gitignore; touch sub/{r,r.old-2,r.txt} own`, isolated)
	listed := s.agent(s.prepare("w", Job{}), "echo own* sub/r*")
	must.Equal(t, listed, "own own.files sub/r.txt\n")
}

func TestTheStateFolderIsNotCopied(t *testing.T) {
	s := newSite(t, "", isolated)
	state := harness.BackendOf(s.cfg.Harness).Config().Launch.StateDir
	w := s.prepare("..", Job{})
	s.sh("test -d ../" + filepath.Base(state))
	must.Equal(t, s.agent(w, "ls"), filepath.Base(s.dir)+"\n")
	_, err := s.Open(state).Prepare(t.Context(), Job{})
	must.Contain(t, fmt.Sprint(err), "no job may work in")
}

func TestNoCopyIsLeft(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	dead := filepath.Join(temp, sandbox.WorkPrefix+"dead")
	must.OK(t, os.MkdirAll(dead+"/copy", 0o700))
	must.OK(t, os.WriteFile(dead+"/lock", nil, 0o600))
	must.OK(t, os.Chtimes(dead+"/lock", time.Time{}, time.Now().Add(-time.Minute)))

	s := newSite(t, repo, isolated)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := s.Open(s.dir+"/w").Prepare(cancelled, Job{})
	must.Is(t, err, context.Canceled)
	_, err = s.Open(s.dir+"/missing").Prepare(t.Context(), Job{})
	must.Is(t, err, os.ErrNotExist)
	must.Equal(t, s.sh("ls "+s.temp.Path), "lock\n")
	s.agent(s.prepare("w", Job{}), "chmod -R a-w .")
	s.Close()
	must.Equal(t, s.sh("ls "+temp), "")
}

// Root is never refused, so modes are tested as an ordinary user too.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this is one")
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=TestPatchHasEvery|TestNoCopy|TestWhatAnAgent/access")
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := cmd.CombinedOutput()
	must.True(t, err == nil, "the tests pass, but: %v: %s", err, out)
}
