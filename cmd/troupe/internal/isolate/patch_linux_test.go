package isolate

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestPatchHasEveryKindOfChange(t *testing.T) {
	s := newSite(t, repo+`echo uncommitted >>a; echo u >untracked; echo i >old.log; echo t >tracked.log; git add -f tracked.log
		printf 'a\r\nb\r\n' >crlf; printf '\0\1' >bin; ln -s a link; mkfifo fifo; mkdir locked; echo l >locked/f; chmod 555 locked
		mkdir was-dir; echo d >was-dir/f; echo f >was-file; echo same >forged; touch -d 2001-01-01 forged; echo private >>.git/info/exclude`, isolated)
	w := s.prepare("w", Job{})
	must.Equal(t, s.agent(w, "cat old.log; stat -c %a locked; date -r forged +%Y; git status -s"), "i\n555\n2001\n"+s.sh("git -C w status -s"))
	s.agent(w, `sed -i 2d a; git commit -qam work; rm b untracked; chmod +x sub/c; printf 'c\r\n' >>crlf; printf '\0\2\377' >bin; ln -sfn /etc/passwd link
		rm -r was-dir was-file; echo now >was-dir; mkdir was-file; echo now >was-file/f; : >empty; printf 'no newline' >'-a "b" \c'
		echo x >$'line\nbreak\t\377'; echo x >':(top)*'; echo 你 >好; echo SAME >forged; touch -d 2001-01-01 forged
		echo changed >tracked.log; echo x >new.log; echo x >forced.log; git add -f forced.log; mkfifo new-fifo
		git init -q inner; echo x >inner/f; mkdir -p .GIT; echo x >private; echo x >.GIT/config; echo x >secret; chmod 0 secret`)
	must.NotContain(t, s.patch(w), "new.log", "old.log", "private", "root:")
	s.apply("w")
	must.Equal(t, s.sh("cd w; "+describe), s.agent(w, "rm -r .GIT private; "+describe))
	must.Equal(t, s.sh("cat w/tracked.log w/forced.log"), "changed\nx\n")
}

func TestChangedIgnoreRules(t *testing.T) {
	for name, init := range map[string]string{
		"plain": "", "sha256": "export GIT_DEFAULT_HASH=sha256; ",
		"split index": "git config --global core.splitIndex true; ",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, init+repo+`for f in kept edited added tracked; do echo $f >$f.log; done; git add -f tracked.log`, isolated)
			w := s.prepare("w", Job{})
			s.agent(w, `echo more | tee -a edited.log added.log tracked.log a; git add -f added.log; echo a >.gitignore`)
			must.NotContain(t, s.patch(w), "kept.log")
			s.apply("w")
			must.Equal(t, s.sh("cd w; cat a *.log"), s.agent(w, "cat a *.log"))
		})
	}
}

func TestReadingAnOriginalDoesNotChangeIt(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can copy a file that has no permissions")
	}
	s := newSite(t, repo+`echo x >old.log; chmod 0 old.log`, isolated)
	before, w := s.fingerprint(), s.prepare("w", Job{})
	s.agent(w, `chmod 644 old.log; echo y >>old.log; git add -f old.log`)
	must.Contain(t, s.patch(w), " x\n+y\n")
	must.Equal(t, s.fingerprint(), before)
}

func TestSubmodulesAreCopiedAndPatched(t *testing.T) {
	s := newSite(t, repo+`cd ..; git init -q x; cd x; git submodule -q add ../w m; echo '*.txt' >.gitignore; git add -A; git commit -qm first`, isolated)
	w := s.prepare("x", Job{})
	must.Equal(t, s.agent(w, `git status -s; cd m; echo more >>a; git commit -qam work; echo x | tee new.txt new.log >../new.txt; cd ..; git status -s`), " M m\n")
	s.patch(w)
	s.apply("x")
	must.Equal(t, s.sh("cd x; git status -s; git -C m status -s --ignored; ls"), " m m\n M a\n?? new.txt\nm\n")
}

func TestSubfolderKeepsTheRulesAboveIt(t *testing.T) {
	s := newSite(t, repo+`printf '%s\n' '/s*/dist/' '/top' '**/gen/*.go' '!keep.log' >>.gitignore; echo t >sub/t.log; git add -f sub/t.log`, isolated)
	w := s.prepare("w/sub", Job{})
	status := s.agent(w, `mkdir dist gen; echo x | tee dist/f top gen/a.go gen/b new.log keep.log t.log >/dev/null; git status -s -uall`)
	must.Equal(t, status, " M t.log\n?? gen/b\n?? keep.log\n?? top\n")
	s.patch(w)
	must.Equal(t, s.sh("cd w; git apply --numstat ../patch | cut -f3"), "sub/gen/b\nsub/keep.log\nsub/t.log\nsub/top\n")
}

func TestWhatAnAgentDoesToGitRunsNothingAndHidesNothing(t *testing.T) {
	const traps = `printf '#!/bin/sh\ntouch %s\n' "$CANARY" >.git/trap; chmod +x .git/trap
		for hook in pre-commit post-index-change reference-transaction; do cp .git/trap .git/hooks/$hook; done
		for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external merge.x.driver; do git config $key $PWD/.git/trap; done
		echo '* filter=x diff=x merge=x' >.git/info/attributes; `
	for name, script := range map[string]string{
		"traps":          traps,
		"nested traps":   `git init -q inner; cd inner; git commit -q --allow-empty -m x; git -C .. add inner; ` + traps + `cd ..`,
		"attributes":     `echo '* -diff text eol=crlf ident working-tree-encoding=UTF-16' >.gitattributes`,
		"hidden":         `git update-index --assume-unchanged a; echo '*' >.git/info/exclude; git rm -q --cached b`,
		"removed":        `rm -rf .git`,
		"file":           `rm -rf .git; echo "gitdir: $(dirname $CANARY)/w/.git" >.git`,
		"symlink":        `rm -rf .git; ln -s $(dirname $CANARY)/w/.git .git`,
		"damaged":        `head -c 99 /dev/urandom | tee .git/index .git/config >.git/HEAD`,
		"FIFOs":          `rm .git/index .git/HEAD .git/config; mkfifo .git/index .git/HEAD .git/config sub/.gitignore`,
		"without access": `chmod 0 .git sub/c sub; trap 'chmod 0 .' EXIT`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, repo, isolated)
			before, w := s.fingerprint(), s.prepare("w", Job{})
			s.agent(w, "CANARY="+s.dir+"/canary; "+script+"\necho more >>a; rm b; echo new >new")
			s.patch(w)
			must.Equal(t, s.fingerprint(), before)
			s.apply("w")
			must.Equal(t, s.sh("cd w; test ! -e b; tail -n 2 a; cat new sub/c"), "20\nmore\nnew\nc\n")
			if strings.HasSuffix(name, "traps") { // the control: an unconfined git does run them
				s.sh("git -C " + w.Dir() + " status; test -e canary")
			}
		})
	}
}

func TestSetupStaysOutOfThePatch(t *testing.T) {
	s := newSite(t, repo, Config{Isolate: true, Setup: `sed -i 1s/^/setup/ a; echo setup | tee -a sub/c made edited removed; rm b`})
	w := s.prepare("w", Job{})
	must.Equal(t, s.patch(w), "")
	s.agent(w, `echo agent | tee -a a edited; rm removed; git add -A; git commit -qm all`)
	s.patch(w)
	s.apply("w")
	must.Equal(t, s.sh("cd w; git status -s; head -n 1 a; tail -n 1 a; cat edited"), " M a\n?? edited\n1\nagent\nsetup\nagent\n")
}

func TestPatchIsForTheCommitThatSetupChecksOut(t *testing.T) {
	s := newSite(t, repo+`git tag old; seq 30 40 >a; git commit -qam second; git gc -q`, Config{Isolate: true, Setup: `git checkout -q "$TROUPE_JOB_BASE_COMMIT"`})
	w := s.prepare("w", Job{Fields: map[string]string{"base_commit": "old"}})
	s.agent(w, `echo agent >>a`)
	s.patch(w)
	s.sh("git -C w checkout -q old")
	s.apply("w")
	must.Equal(t, s.sh("tail -n 2 w/a"), "20\nagent\n")
}

func TestPatchAppliesAlthoughSetupCommits(t *testing.T) {
	s := newSite(t, repo+`echo uncommitted >>b`, Config{Isolate: true, Setup: `git checkout -qb work; sed -i 18s/^/setup/ a; git commit -qam one
		echo setup >made; git add -A; git commit -qm two`})
	w := s.prepare("w", Job{})
	s.agent(w, `echo agent | tee -a a b made`)
	s.patch(w)
	s.apply("w")
	must.Equal(t, s.sh("cd w; tail -n 4 a; cat b made"), "18\n19\n20\nagent\nb\nuncommitted\nagent\nsetup\nagent\n")
}

func TestBinaryPatchForSHA256(t *testing.T) {
	for _, dir := range []string{"w", "w/sub"} {
		s := newSite(t, `export GIT_DEFAULT_HASH=sha256; `+repo+`printf '\0a' | tee bin >sub/bin`, isolated)
		w := s.prepare(dir, Job{})
		s.agent(w, `printf b >>bin`)
		s.prepare(dir, Job{Earlier: strings.NewReader(s.patch(w))})
		s.apply(dir)
		must.Equal(t, s.sh("cat "+dir+"/bin"), "\x00ab")
	}
}

func TestSessionKeepsItsChanges(t *testing.T) {
	cfg := Config{Isolate: true, Setup: `sed -i 1s/.*/setup/ a; echo setup >made`, Check: `echo check | tee checked >>b`}
	s := newSite(t, repo+`mv a b sub; mkdir sub/d; echo f >sub/d/f; git add -A`, cfg)
	w, ctx := s.prepare("w/sub", Job{}), must.Context(t)
	s.agent(w, `echo one | tee -a a made one.log; git add -f one.log; rm -r c d; mkdir c; echo f >c/f; ln -s c d`)
	first := s.patch(w)
	must.True(t, must.Get(w.Check(ctx, Job{}, "")).Passed, "the check passes")
	must.Get(w.Prepare(ctx, Job{}))
	resumed := s.prepare("w/sub", Job{Earlier: strings.NewReader(first)})

	const turn = `head -n 1 a; tail -n 1 a; echo two >>a; cat one.log d/f`
	must.Equal(t, s.agent(w, turn), "setup\none\none\nf\n")
	must.Equal(t, s.agent(resumed, turn), "setup\none\none\nf\n")
	must.Equal(t, s.patch(resumed), s.patch(w))
	s.apply("w/sub")
	must.Equal(t, s.sh("cd w/sub; head -n 1 a; tail -n 2 a; cat b; ls"), "1\none\ntwo\nb\na\nb\nc\nd\nmade\none.log\n")

	_, err := s.Open(s.dir+"/w/sub").Prepare(ctx, Job{Earlier: strings.NewReader(first)})
	must.Contain(t, fmt.Sprint(err), "cannot apply the saved patch")
}

func TestChangesThatAreTooLargeAreRefused(t *testing.T) {
	s, ctx := newSite(t, repo, Config{Isolate: true, Check: "truncate -s 1T huge"}), must.Context(t)
	for name, limit := range map[string]struct{ size, says string }{"huge": {"1T", "1024 MiB"}, ".gitignore": {"9M", "8 MiB"}} {
		w := s.prepare("w", Job{})
		s.agent(w, "truncate -s "+limit.size+" "+name)
		_, err := w.Collect(ctx)
		must.Contain(t, fmt.Sprint(err), name, limit.says)
	}
	w := s.prepare("w", Job{})
	must.Get(w.Check(ctx, Job{}, "")) // which runs the agent's code
	_, err := w.Prepare(ctx, Job{})
	must.Contain(t, fmt.Sprint(err), "huge", "1024 MiB")
}

func TestSubmoduleInAnIgnoredFolderHasItsOwnRules(t *testing.T) {
	s := newSite(t, repo+`git clone -q . ../m; git submodule -q add ../m lib/m; git clone -q . lib/clone; echo lib/ >>.gitignore`, isolated)
	w := s.prepare("w", Job{})
	s.agent(w, `echo x | tee lib/new lib/clone/new lib/m/new lib/m/new.log`)
	s.patch(w)
	must.Equal(t, s.sh("git apply --numstat patch | cut -f3"), "lib/m/new\n")
}

func TestSetupCanAddIgnoreRules(t *testing.T) {
	s := newSite(t, repo, Config{Isolate: true, Setup: `echo /venv >>.git/info/exclude`})
	w := s.prepare("w", Job{})
	s.agent(w, `mkdir venv; echo x | tee venv/f new`)
	s.patch(w)
	must.Equal(t, s.sh("git apply --numstat patch | cut -f3"), "new\n")
}

func TestPatchIsForTheRepositoryThatSetupClones(t *testing.T) {
	for _, hash := range []string{"sha1", "sha256"} {
		s := newSite(t, `git init -q evals; mkdir evals/empty; export GIT_DEFAULT_HASH=`+hash+`; `+repo+`printf '\0a' >bin; git add bin; git commit -qm bin`, isolated)
		s.cfg.Setup = `printf %s "$TROUPE_JOB_BUNDLE" | base64 -d >~/bundle; git clone -q ~/bundle .`
		w := s.prepare("evals/empty", Job{Fields: map[string]string{"bundle": s.sh("git -C w bundle create - --all | base64")}})
		s.agent(w, `printf b | tee -a a bin new`)
		s.patch(w)
		s.apply("w")
		must.Equal(t, s.sh("cd w; "+describe), s.agent(w, describe))
	}
}
