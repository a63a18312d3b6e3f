package durable

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

var damage = map[string]string{
	"clean":          `git clean -qfdx`,
	"stash":          `git stash -qa`,
	"reset":          `git add -Af; git commit -qm all; git reset -q --hard HEAD~`,
	"remove":         `rm -rf out jobs`,
	"truncate":       `: >out/results; : >out/results.files/1.log`,
	"append":         `echo '{"id":9}' | tee -a out/results out/results.files/1.log`,
	"edit in secret": `for f in out/results out/results.files/1.log; do cp -p $f old; printf X 1<>$f; touch -r old $f; done`,
	"move":           `mv out/results moved`,
	"symlink":        `ln -sf $OUTSIDE/results out/results; ln -sf $OUTSIDE/results out/results.files/1.log; ln -sf $OUTSIDE/results jobs`,
	"dangling":       `ln -sf $OUTSIDE/new out/results; ln -s $OUTSIDE/new out/.results.new; ln -sf $OUTSIDE/new out/results.files/.gitignore`,
	"hard link":      `ln -f $OUTSIDE/results out/results`,
	"parent symlink": `rm -r out; ln -s $OUTSIDE out`,
	"parent moved":   `mv out real; ln -s real out`,
	"files symlink":  `rm -r out/results.files; ln -s $OUTSIDE out/results.files`,
	"FIFO":           `rm -r out/* jobs; mkfifo out/results out/results.files jobs`,
	"parent FIFO":    `rm -r out; mkfifo out`,
	"parent file":    `rm -r out; echo work >out`,
	"folder":         `rm out/results out/results.files/1.log; mkdir -p out/results/a out/results.files/1.log/a`,
	"no access":      `chmod 0 out/results.files/1.log out/results`,
}

func TestResultsSurvive(t *testing.T) {
	for name, script := range damage {
		t.Run(name+", then more rows", func(t *testing.T) {
			s := newSite(t)
			r := s.open(false)
			s.finish(r, 1)
			s.sh(script)
			s.finish(r, 2)
			must.OK(t, r.Close())
			s.has(2)
		})
		t.Run(name+" in a resumed batch, then a kill", func(t *testing.T) {
			s := newSite(t)
			r := s.open(false)
			s.finish(r, 1)
			must.OK(t, r.Close())
			r = s.open(true)
			s.finish(r, 2)
			s.sh(script)
			kill(r)

			s.rows = nil
			saved := must.Get(Read(s.out, s.state, s.row))
			must.Equal(t, len(s.rows), 2)
			file, err := saved.Open("results.files/1.log")
			must.Equal(t, read(t, file, err), "transcript 1")

			must.OK(t, Recover(s.out, s.options(true)))
			must.Equal(t, s.sh("cat jobs"), "jobs\n")
			r = s.open(true)
			must.Equal(t, strings.Join(s.rows, "\n")+"\n", line(1)+line(2))
			must.Equal(t, strings.Join(must.Get(r.Files()), " "), "results.files/1.log results.files/2.log")
			s.finish(r, 3)
			must.OK(t, r.Close())
			s.has(3)
		})
	}
}

// Root is never refused, so modes are tested as an ordinary user too.
func TestAsAnOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this is one")
	}
	cmd := exec.Command("/proc/self/exe", "-test.run=TestResultsSurvive/access|TestReadOnly")
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	out, err := cmd.CombinedOutput()
	must.True(t, err == nil, "the tests pass, but: %v: %s", err, out)
}

func TestReadOnlyFoldersStillGiveResults(t *testing.T) {
	s := newSite(t)
	s.sh("touch out/results; chmod 500 out " + s.state)
	defer s.sh("chmod 700 out")
	t.Setenv("TMPDIR", t.TempDir())
	r := s.open(false)
	s.finish(r, 1)
	must.OK(t, r.Close())
	must.Equal(t, s.sh("cat out/results; stat -c %a out"), line(1)+"500\n")
}

func TestReadOnlyFolderOfAnAgentKeepsTheMaster(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("TestAsAnOrdinaryUser runs it")
	}
	s := newSite(t)
	r := s.open(false)
	s.finish(r, 1)
	s.sh("rm -r out/*; chmod 500 out")
	must.Contain(t, fmt.Sprint(r.Close()), "they are kept in")
	s.sh("chmod 700 out")
	must.OK(t, s.open(true).Close())
	s.has(1)
}

func TestRowsAndFilesAreAddedLive(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	s.finish(r, 1)
	must.Equal(t, s.sh("cat out/results out/results.files/1.log"), line(1)+"transcript 1")
	must.OK(t, r.Close())
}

func TestOlderCopyFromAStashIsReplaced(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	s.finish(r, 1)
	s.sh("git stash -qu")
	s.finish(r, 2)
	s.sh("git clean -qfd; git stash pop -q")
	must.OK(t, r.Close())
	s.has(2)
	must.Contain(t, fmt.Sprint(s.notes), "has been restored")
}

func TestBetweenBatchesTheUserDecides(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	s.finish(r, 1)
	s.finish(r, 2)
	must.OK(t, r.Close())
	must.Equal(t, len(s.notes), 0)
	s.refused(false, "not empty")

	s.sh("sed -i 2d out/results")
	must.OK(t, s.open(true).Close())
	must.Equal(t, len(s.rows), 1)

	s.sh("rm out/results")
	r = s.open(false)
	s.finish(r, 1)
	must.OK(t, r.Close())
	s.has(1)
	must.Equal(t, s.sh("ls out/results.files; cat out/results.files.old-1/2.log"), "1.log\ntranscript 2")
}

func TestAfterAKillNothingIsLost(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	s.finish(r, 1)
	kill(r)
	s.sh("echo edited >out/results; rm -r out/results.files")
	s.refused(false, "add --resume")
	s.has(1)
	must.Equal(t, s.sh("cat out/results.old-1"), "edited\n")

	s.sh("rm out/results")
	must.OK(t, s.open(false).Close())
	s.has(0)
}

func TestFilesOfABatchKilledBeforeItsFirstRowStay(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	must.OK(t, must.Get(r.Create("1", ".log")).Close())
	kill(r)
	r = s.open(true)
	must.Equal(t, strings.Join(must.Get(r.Files()), " "), "results.files/1.log")
	must.OK(t, r.Close())
}

func TestOneBatchAtATime(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	other := s.options(true)
	other.StateDir = t.TempDir()
	_, err := Open(s.out, other)
	must.Is(t, err, errBusy)
	s.sh("rm -r out")
	s.refused(true, "another batch")
	s.finish(r, 1)
	must.OK(t, r.Close())
	s.has(1)
}

func TestSymlinksOfTheUser(t *testing.T) {
	s, data := newSite(t), t.TempDir()
	for _, target := range []string{"$OUTSIDE/results", "$OUTSIDE/new", "/dev/null"} {
		s.sh("ln -sf " + target + " out/results")
		s.refused(true, "symlink")
	}

	s.sh("rm -r out; ln -s " + data + " out")
	r := s.open(false)
	s.finish(r, 1)
	s.sh("ln -sfn $OUTSIDE out")
	kill(r)
	s.refused(true, "led to "+data)
	must.Equal(t, s.sh("cat "+data+"/results"), line(1))

	s.out = filepath.Join(t.TempDir(), "link")
	must.OK(t, os.Symlink(filepath.Join(data, "new"), s.out))
	r = s.open(false)
	s.finish(r, 1)
	must.OK(t, r.Close())
	must.Equal(t, s.sh("cat "+data+"/new; readlink "+s.out), line(1)+data+"/new\n")
}

func TestLastRowCutAtAnyByte(t *testing.T) {
	s := newSite(t)
	for cut := range len(line(2)) {
		must.OK(t, os.WriteFile(s.out, []byte(line(1)+line(2)[:cut]), 0o600))
		r := s.open(true)
		if cut < len(line(2))-1 {
			must.Equal(t, len(s.rows), 1)
			must.OK(t, r.Append([]byte(line(2))))
		}
		must.OK(t, r.Close())
		must.Equal(t, string(must.Get(os.ReadFile(s.out))), line(1)+line(2))
	}
	must.Equal(t, len(s.notes), 0)
}

func TestOtherFilesAreNotModified(t *testing.T) {
	s := newSite(t)
	for _, text := range []string{"notes", `"notes`, `{"prompt":"a"}`, `{"id":1,` + "\n" + line(1)} {
		must.OK(t, os.WriteFile(s.out, []byte(text), 0o600))
		s.refused(true, "line 1 is not a result")
		must.Equal(t, s.sh("ls out; cat out/results"), "results\n"+text)
	}
	must.OK(t, os.WriteFile(s.out, []byte("\uFEFF"+strings.ReplaceAll(line(1)+"\n"+line(2), "\n", "\r\n")), 0o600))
	must.OK(t, s.open(true).Close())
	must.Equal(t, len(s.rows), 2)
}

func TestResumingCopiesNoFileUntilAsked(t *testing.T) {
	s := newSite(t)
	r := s.open(false)
	s.finish(r, 1)
	must.OK(t, r.Close())
	r = must.Get(Open(s.out, s.options(true)))
	must.Equal(t, s.sh("ls "+r.master.files()), "")
	earlier, err := r.Open("results.files/1.log")
	must.Equal(t, read(t, earlier, err), "transcript 1")
	again := must.Get(r.Create("1", ".log"))
	must.Equal(t, again.Path, "results.files/1+2.log")
	must.OK(t, errors.Join(again.Close(), r.Close()))
	s.has(1)
}

// The layout of a master is stored, so a later version must take this one over.
func TestMasterOfTheFirstVersion(t *testing.T) {
	s := newSite(t)
	s.sh(fmt.Sprintf(`out=%s; m=%s/batches/$(printf %%s $out | sha256sum | cut -c-32); mkdir -p $m/files
		printf '"%%s"\n' $out $out $PWD/jobs >$m/paths; printf %%s '%s' >$m/rows; printf 'transcript 1' >$m/files/1.log
		mv jobs $m/$(printf %%s $PWD/jobs | sha256sum | cut -c-32)`, s.out, s.state, line(1)))
	must.OK(t, Recover(s.out, s.options(true)))
	must.OK(t, s.open(true).Close())
	s.has(1)
}

func BenchmarkRowAndTranscript(b *testing.B) {
	r := must.Get(Open(filepath.Join(b.TempDir(), "results"), Options{StateDir: b.TempDir()}))
	row := append(bytes.Repeat([]byte("x"), 500), '\n')
	for b.Loop() {
		file := must.Get(r.Create(rand.Text(), ".jsonl"))
		must.Get(file.Write(row))
		must.OK(b, errors.Join(file.Close(), r.Append(row)))
	}
	must.OK(b, r.Close())
}
