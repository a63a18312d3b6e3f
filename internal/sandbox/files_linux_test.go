package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

func TestReading(t *testing.T) {
	file := write(t, canary, 0o644, t.TempDir(), "secret")
	dir := filepath.Dir(file)
	s, allowed := open(t, byDefault), open(t, with(messages.Sandbox{ReadPaths: []string{dir}}))
	must.Contain(t, s.refused("cat "+file).Hint, "Sandbox.ReadPaths")
	must.Equal(t, s.refused("cat "+s.dir+"/missing").Hint, "")
	for _, script := range []string{"cat " + file, "ls " + dir, "ln -s " + file + " l && cat l", "cat /proc/self/root" + file} {
		s.refused(script)
		allowed.ok(script)
	}
	s.refused("ln " + file + " hard")
	allowed.refused("ln " + file + " hard")

	watch := python(t, fmt.Sprintf("import ctypes\nc = ctypes.CDLL(None)\nassert c.inotify_add_watch(c.inotify_init(), b%q, 256) > 0", dir))
	s.refused(watch)
	if canWatch() {
		allowed.ok(watch)
	} else {
		allowed.refused(watch)
	}
}

// canWatch reports whether the host can reach a command's descriptors.
func canWatch() bool {
	_, err := unix.PidfdGetfd(-1, 0, 0)
	return errors.Is(err, unix.EBADF)
}

func TestWatchReportsChanges(t *testing.T) {
	if !canWatch() {
		t.Skip("the system refuses pidfd_getfd")
	}
	must.Contain(t, open(t, byDefault).ok(python(t, `import ctypes, os
c = ctypes.CDLL(None)
fd = c.inotify_init()
os.mkdir("d")
assert [c.inotify_add_watch(fd, path, 0x2000100) for path in (b".", b"d", b".")] == [1, 2, 1]
os.mkdir("d/new")
print(os.read(fd, 99))`)), "new")
}

func TestWriting(t *testing.T) {
	for name, script := range map[string]string{
		"append":     `echo a >>$F`,
		"create":     `echo a >$F.new`,
		"remove":     `rm -f $F`,
		"move":       `mv $F .`,
		"chmod":      `chmod 600 $F`,
		"by link":    `ln -s $F l && chmod 600 l`,
		"by /proc":   `exec 3<$F && chmod 600 /proc/self/fd/3`,
		"chown":      `chown $(id -u) $F`,
		"touch":      `touch -c -d @1 $F`,
		"fchmod":     `py:os.fchmod(os.open(F, os.O_RDONLY), 0o600)`,
		"futimens":   `py:os.utime(os.open(F, os.O_RDONLY), (1, 1))`,
		"truncate":   `py:os.truncate(F, 0)`,
		"O_TRUNC":    `py:os.open(F, os.O_RDWR | os.O_TRUNC)`,
		"attributes": `py:os.setxattr(F, "user.a", b"b"); assert os.getxattr(os.open(F, 0), "user.a") == b"b"; os.removexattr(F, "user.a")`,
	} {
		t.Run(name, func(t *testing.T) {
			if code, ok := strings.CutPrefix(script, "py:"); ok {
				script = python(t, "import os\nF = os.environ['F']\n"+code)
			}
			file := write(t, canary, 0o644, t.TempDir(), "file")
			dir, env := []string{filepath.Dir(file)}, []string{"F=" + file}
			var before, after unix.Stat_t
			must.OK(t, unix.Stat(file, &before))

			open(t, with(messages.Sandbox{ReadPaths: dir, Env: env})).refused(script)
			must.OK(t, unix.Stat(file, &after))
			after.Atim = before.Atim
			must.Equal(t, after, before)
			open(t, with(messages.Sandbox{WritePaths: dir, Env: env})).ok(script)
		})
	}
}

func TestReadingDescriptorChangesNothing(t *testing.T) {
	for _, code := range []string{
		`os.open("f", os.O_RDONLY | os.O_TRUNC)`,
		`os.open("f", os.O_ACCMODE | os.O_TRUNC)`,
		`f = open("f"); fcntl.ioctl(f, 0x40086602, fcntl.ioctl(f, 0x80086601, bytes(8)))`, // FS_IOC_SETFLAGS
		`fcntl.fcntl(open("f"), fcntl.F_SETLEASE, fcntl.F_RDLCK)`,
	} {
		s, script := open(t, with(messages.Sandbox{ReadOnly: true})), python(t, "import fcntl, os\n"+code)
		file := write(t, canary, 0o644, s.dir, "f")
		s.refused(script)
		must.Equal(t, string(must.Get(os.ReadFile(file))), canary)
		openIn(t, unconfined, s.dir).ok(script)
	}
}

func TestReadOnly(t *testing.T) {
	s := open(t, with(messages.Sandbox{ReadOnly: true}))
	write(t, "a", 0o644, s.dir, "f")
	must.Equal(t, s.ok("cp f ~ && cp f $TMPDIR && cat f"), "a")
	must.Contain(t, s.refused("echo b >f").Hint, "Sandbox.ReadOnly")
	s.refused("chmod +x f")
}

func TestNoProgramRunsAsTheHostsUser(t *testing.T) {
	must.Equal(t, open(t, byDefault).ok(">f; chmod 6755 f; stat -c %a f"), "755")
	for _, change := range []string{`os.truncate("f", 6)`, `os.setxattr("f", "user.a", b"b")`} {
		code := "import os\nos.open('f', os.O_CREAT, 0o6750)\n" + change + "\nprint(os.stat('f').st_mode & 0o6000)"
		must.Equal(t, open(t, byDefault).ok(python(t, code)), "0")
	}
}

func TestRootWorksInAnotherUsersFolder(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("not root")
	}
	s := open(t, byDefault)
	must.OK(t, os.Chown(s.dir, nobody, nobody))
	must.OK(t, os.Chown(write(t, "", 0o600, s.dir, "f"), nobody, nobody))
	must.Equal(t, s.ok("echo echo a >f && chmod +x f && mv f g && ./g"), "a")
}

func TestPrivateFolderInAnAllowedOne(t *testing.T) {
	top := t.TempDir()
	secret := write(t, canary, 0o755, top, "a", "state", "bin", "log")
	other := write(t, "", 0o644, top, "a", "other")
	opts := with(messages.Sandbox{WritePaths: []string{top}, Env: []string{"PATH=/usr/bin:/bin:" + filepath.Dir(secret)}})
	must.Equal(t, open(t, opts).ok("cat "+secret), canary)

	opts.Private = []string{top + "/a/state"}
	s := open(t, opts)
	for _, script := range []string{"cat " + secret, "ls " + top + "/a/state", "chmod 0 " + secret, "mv " + top + "/a ."} {
		s.refused(script)
	}
	s.ok("echo a >" + other)
	read, written, err := s.Paths()
	must.OK(t, err)
	must.True(t, slices.Contains(written, other), "%s is in %q", other, written)
	for _, path := range read {
		must.True(t, !strings.HasPrefix(secret, path+"/"), "%s does not contain the private folder", path)
	}
	must.Contain(t, openIn(t, sandbox.Options{Private: opts.Private}, top).refused(">new").Hint, "state folder")
}

func TestSessionsHaveTheirOwnFolders(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	a, b := open(t, byDefault), open(t, with(messages.Sandbox{WritePaths: []string{temp}}))
	shared := fmt.Sprintf("/dev/shm/troupe-test-%d", os.Getpid())
	for _, file := range []string{a.home() + "/f", a.ok("echo $TMPDIR/f"), shared} {
		must.Equal(t, a.ok("echo "+canary+" >"+file+"; cat "+file), canary)
		b.refused("cat " + file)
	}

	must.True(t, gone(shared), "the host's /dev/shm is untouched")
	write(t, canary, 0o644, shared)
	defer func() { must.OK(t, os.Remove(shared)) }()
	b.refused("cat " + shared)
	must.Equal(t, open(t, with(messages.Sandbox{ReadPaths: []string{shared}})).ok("cat "+shared), canary)
}

func TestToolchainsInTheHomeFolder(t *testing.T) {
	home := t.TempDir()
	var secrets []string
	for _, name := range []string{
		"notes", ".ssh/key", ".cargo/credentials.toml", ".local/share/keyrings/login", ".local/state/log", "scripts/.env", "relative/bin/f",
	} {
		secrets = append(secrets, write(t, canary, 0o600, home, name))
	}
	programs := map[string]string{ // each prints a file that it needs
		".cargo/bin/rustup":             ".rustup/toolchains/stable/lib/std",
		".pyenv/shims/py":               ".pyenv/versions/3/lib/os.py",
		".nvm/versions/24/bin/js":       ".nvm/versions/24/lib/npm",
		".local/share/pipx/x/bin/lintx": ".local/share/pipx/x/lib/x.py",
		"scripts/mine":                  "scripts/data",
	}
	for program, library := range programs {
		write(t, "#!/bin/sh\ncat "+write(t, "works", 0o644, home, library), 0o755, home, program)
	}
	must.OK(t, os.Mkdir(home+"/.local/bin", 0o755))
	must.OK(t, os.Symlink("../share/pipx/x/bin/lintx", home+"/.local/bin/lintx"))
	must.OK(t, os.Symlink("../.ssh", home+"/.cargo/lib"))
	must.OK(t, os.Symlink("../../notes", home+"/.local/bin/notes"))
	t.Chdir(home)

	path := strings.ReplaceAll("PATH=/usr/bin:/bin:~:~/.cargo/bin:~/.pyenv/shims:~/.nvm/versions/24/bin:~/.local/bin:~/scripts:relative/bin:.:", "~", home)
	s := open(t, sandbox.Options{Environ: []string{"HOME=" + home, path}})
	for program := range programs {
		must.Equal(t, s.ok(filepath.Base(program)), "works")
	}
	for _, secret := range secrets {
		s.refused("cat " + secret)
	}
}

func TestSymlinksInTheWorkspaceWidenNothing(t *testing.T) {
	secret := write(t, canary, 0o755, t.TempDir(), "bin", "secret")
	dir := t.TempDir()
	openIn(t, byDefault, dir).ok(fmt.Sprintf("mkdir -p a b/bin c/bin; ln -s %s a/bin; ln -s %[1]s b/lib; ln -s %s c/bin/x", filepath.Dir(secret), secret))

	opts := sandbox.Options{Environ: []string{strings.ReplaceAll("PATH=/usr/bin:/bin:~/a/bin:~/b/bin:~/c/bin", "~", dir)}}
	openIn(t, opts, dir).refused("cat " + secret)
	must.Equal(t, open(t, opts).ok("cat "+secret), canary) // for another session, those are the user's programs

	_, _, err := openIn(t, with(messages.Sandbox{ReadPaths: []string{dir + "/a/bin"}}), dir).Paths()
	must.Contain(t, fmt.Sprint(err), "symlink "+dir+"/a/bin")

	s := openIn(t, with(messages.Sandbox{ReadPaths: []string{dir + "/c"}}), dir)
	s.ok("rm -r c; ln -s " + filepath.Dir(secret) + " c")
	s.refused("cat " + secret)
}

func TestOthersTerminals(t *testing.T) {
	master := must.Get(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))
	defer func() { must.OK(t, master.Close()) }()
	must.OK(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	terminal := fmt.Sprint("/dev/pts/", must.Get(unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)))

	s, allowed := open(t, byDefault), open(t, with(messages.Sandbox{WritePaths: []string{terminal}}))
	for _, redirection := range []string{"<", ">", "<>"} {
		script := "exec 3<>/dev/ptmx; (: 4" + redirection + terminal + ")"
		s.refused(script)
		if !sandbox.HasNamespaces() { // in which a session has only terminals of its own
			allowed.ok(script)
		}
	}
}

func TestHostsDescriptorsAreNotInherited(t *testing.T) {
	fd := must.Get(unix.Open(write(t, canary, 0o644, t.TempDir(), "f"), unix.O_RDONLY, 0))
	defer func() { must.OK(t, unix.Close(fd)) }()
	script := fmt.Sprintf("cat <&%d", fd)
	open(t, byDefault).refused(script)
	must.Equal(t, open(t, unconfined).ok(script), canary)
}

func TestSamePathInAnotherMountNamespace(t *testing.T) {
	s := open(t, byDefault)
	other := exec.Command("sh", "-c", `mount -t tmpfs none "$0" && cd "$0" && umask 77 && echo `+canary+` >f && echo && exec sleep 400`, s.dir)
	other.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	ready := must.Get(other.StdoutPipe())
	if err := other.Start(); err != nil {
		t.Skip(err)
	}
	defer func() { _, _ = other.Process.Kill(), other.Wait() }()
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		t.Skip("cannot mount")
	}
	dir := fmt.Sprintf("/proc/%d/root%s", other.Process.Pid, s.dir)
	_, err := s.Run(t.Context(), sandbox.Command{Script: "chmod 666 f", Dir: dir})
	must.True(t, errors.Is(err, os.ErrPermission) || errors.Is(err, os.ErrNotExist), "the folder is out of reach, but: %v", err)

	// A command can still start there through one of the host's descriptors.
	held := must.Get(os.Open(dir))
	defer func() { must.OK(t, held.Close()) }()
	_, _ = s.Run(t.Context(), sandbox.Command{Script: "chmod 666 f", Dir: fmt.Sprint("/proc/self/fd/", held.Fd())})
	must.Equal(t, must.Get(os.Stat(dir+"/f")).Mode(), 0o600)

	s.ok(python(t, "import os\nf = os.open('f', os.O_CREAT)\nos.remove('f')\nos.fchmod(f, 0o600)"))
}

func TestReadingAttributes(t *testing.T) {
	file := write(t, "", 0o644, t.TempDir(), "f")
	if err := unix.Setxattr(file, "user."+canary, []byte(canary), 0); err != nil {
		t.Skip(err)
	}
	s := open(t, byDefault)
	for _, call := range []string{
		"getxattr(F, N)", "getxattr(F, N, follow_symlinks=False)", "getxattr(os.open(F, os.O_PATH), N)",
		"listxattr(F)", "listxattr(F, follow_symlinks=False)",
	} {
		s.refused(python(t, fmt.Sprintf("import os\nF, N = %q, %q\nprint(os.%s)", file, "user."+canary, call)))
	}
	allowed := open(t, with(messages.Sandbox{ReadPaths: []string{file}}))
	must.Contain(t, allowed.ok(python(t, fmt.Sprintf("import os\nprint(os.listxattr(os.open(%q, 0)))", file))), canary)
	must.Equal(t, s.run("mkdir a; >a/f; ls -l a >/dev/null; cp -a a b; cp -p a/f g\n"+python(t, "import shutil\nshutil.copytree('a', 'c')")), sandbox.Result{})
}

func TestAnotherHostsSessionFolders(t *testing.T) {
	temp := t.TempDir()
	secret, other := write(t, canary, 0o600, temp, "troupe-box-other", "session", "f"), write(t, canary, 0o600, temp, "other")
	s := open(t, with(messages.Sandbox{WritePaths: []string{temp, filepath.Dir(secret)}}))
	s.refused("cat " + secret)
	must.Equal(t, s.ok("cat "+other), canary)
}

func TestHomeThatCommandsCouldReplace(t *testing.T) {
	dir := t.TempDir()
	_, _, err := openIn(t, sandbox.Options{Home: filepath.Dir(write(t, "", 0o644, dir, "home", "f"))}, dir).Paths()
	must.Contain(t, fmt.Sprint(err), "could replace it with a symlink")
}

// A read-only mount does not keep a command from these.
func TestSpecialFilesInReadOnlyPaths(t *testing.T) {
	for _, top := range []string{"/tmp", "/dev/shm", "/var/tmp"} {
		t.Run(top, func(t *testing.T) {
			dir := must.Get(os.MkdirTemp(top, "troupe-test-")) //nolint:usetesting // the place is what is tested
			t.Cleanup(func() { must.OK(t, os.RemoveAll(dir)) })
			bin := filepath.Dir(write(t, "a", 0o755, dir, "bin", "tool"))
			must.OK(t, unix.Mkfifo(bin+"/fifo", 0o666))
			scripts := []string{"echo a 1<>" + bin + "/fifo", readUnix(t, serve(t, "unix", bin+"/s").String())}
			if unix.Mknod(bin+"/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))) == nil && os.WriteFile(bin+"/null", nil, 0) == nil {
				scripts = append(scripts, "cd "+bin+" && test -c null && echo a >null")
			}
			toolchain := open(t, sandbox.Options{Environ: []string{"PATH=" + bin + ":/usr/bin:/bin"}})
			for _, s := range []session{
				toolchain, open(t, with(messages.Sandbox{ReadPaths: []string{bin}})), open(t, with(messages.Sandbox{ReadPaths: []string{top}})),
				open(t, with(messages.Sandbox{ReadPaths: []string{bin + "/tool", bin + "/fifo", bin + "/s"}})),
				openIn(t, with(messages.Sandbox{ReadOnly: true}), dir),
			} {
				must.Equal(t, s.ok("test -p "+bin+"/fifo && cp "+bin+"/tool $TMPDIR && cat $TMPDIR/tool"), "a")
				for _, script := range scripts {
					s.refused(script)
				}
			}
			for _, script := range scripts {
				open(t, with(messages.Sandbox{WritePaths: []string{bin}})).ok(script)
			}
			if sandbox.HasNamespaces() {
				toolchain.ok("echo a >/tmp/f")
			}
		})
	}
}

func TestReadOnlyFolderIsNoSymlink(t *testing.T) {
	file := write(t, "", 0o644, t.TempDir(), "f")
	must.Equal(t, open(t, with(messages.Sandbox{ReadPaths: []string{filepath.Dir(file)}})).ok("find "+filepath.Dir(file)+" -type f"), file)
}
