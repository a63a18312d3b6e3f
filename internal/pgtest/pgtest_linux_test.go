package pgtest

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
)

// role makes this program the subject of a test.
const role = "TEST_PGTEST_ROLE"

func TestMain(m *testing.M) { goleak.VerifyTestMain(Main(m)) }

func TestDatabasesAreApart(t *testing.T) {
	for range 2 {
		Exec(t, Database(t), "CREATE TABLE one ()")
	}
	must.Equal(t, Exec(t, Database(t), "SHOW fsync"), "on")
}

func TestKillAndPause(t *testing.T) {
	s := Start(t)
	Exec(t, s.URL(), "CREATE TABLE kept AS SELECT 7")
	pids := append(children(s.process.Pid), s.process.Pid)
	must.OK(t, s.Kill())
	must.True(t, len(pids) > 1 && !slices.ContainsFunc(pids, must.Alive), "all of %v have ended", pids)
	must.Is(t, s.Pause(), errDown)
	must.OK(t, s.Start())

	conn := must.Get(pgconn.Connect(must.Context(t), s.URL()))
	must.OK(t, s.Pause())
	must.Eventually(t, func() bool { return status(int(conn.PID())).state == 'T' })
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	must.Is(t, conn.Ping(ctx), context.DeadlineExceeded)
	must.OK(t, s.Resume())
	must.Equal(t, Exec(t, s.URL(), "TABLE kept"), "7")
	must.OK(t, s.Pause()) // which must not hang the cleanup
}

func TestInstallationThatOnlyRootCanEnter(t *testing.T) {
	bin := needPostgres(t)
	if _, err := os.Stat(filepath.Join(bin, "..", "conda-meta")); err != nil || os.Geteuid() != 0 {
		t.Skip("needs root, and a Postgres from conda-forge")
	}
	private := t.TempDir()
	must.OK(t, os.Chmod(private, 0o700))
	t.Setenv("PATH", must.Get(copyInstallation(private, bin))+":"+os.Getenv("PATH"))
	must.Equal(t, Exec(t, Start(t).URL(), "SELECT 1"), "1")
}

func subject(t *testing.T, env ...string) *exec.Cmd {
	cmd := exec.CommandContext(must.Context(t), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(append(os.Environ(), role+"=1"), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that it has no terminal to write to
	return cmd
}

func TestWithoutPostgres(t *testing.T) {
	if os.Getenv(role) != "" {
		debianServers = ""
		Database(t)
		return
	}
	out, err := subject(t, "PATH=", require+"=").CombinedOutput()
	must.OK(t, err)
	must.Contain(t, string(out), "skipped Postgres tests: [TestWithoutPostgres]", howToInstall)

	out, err = subject(t, "PATH=", require+"=1").CombinedOutput()
	must.As[*exec.ExitError](t, err)
	must.Contain(t, string(out), "there is no Postgres")
}

func TestServerEndsWithTheTests(t *testing.T) {
	if os.Getenv(role) != "" {
		s := Start(t)
		fmt.Println(s.process.Pid, s.dir)
		<-must.Context(t).Done()
		return
	}
	needPostgres(t)
	cmd := subject(t)
	out := bufio.NewReader(must.Get(cmd.StdoutPipe()))
	must.OK(t, cmd.Start())
	var pid int
	var dir string
	must.Get(fmt.Fscanln(out, &pid, &dir))
	pids := append(children(pid), pid)
	must.OK(t, cmd.Process.Kill())
	_ = cmd.Wait()
	must.Eventually(t, func() bool { return !slices.ContainsFunc(pids, must.Alive) })
	must.OK(t, os.RemoveAll(dir))
}
