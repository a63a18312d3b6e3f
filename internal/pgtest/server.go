package pgtest

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/troupe/troupe/internal/must"
)

// startTimeout leaves time for recovery after a crash, on a busy machine.
const startTimeout = 2 * time.Minute

// A Server is a Postgres on loopback, with fsync on. Kill, Start, Pause and Resume
// work on Linux only. They may be called from any goroutine, one at a time.
type Server struct {
	bin, dir string
	port     int
	password string
	settings []string

	process *os.Process // nil while it is down
	exited  chan struct{}
}

func newServer(t testing.TB, bin string, settings ...string) *Server {
	t.Helper()
	dir, err := os.MkdirTemp("", "pgtest") //nolint:usetesting // another user can't enter t.TempDir
	must.OK(t, err)
	s := &Server{bin: bin, dir: dir, password: rand.Text(), settings: settings}
	if err = s.create(); err == nil {
		s.port = freePort()
		err = s.Start()
	}
	if err != nil {
		s.remove()
		t.Fatalf("starting the Postgres in %s: %v", bin, err)
	}
	return s
}

func (s *Server) create() (err error) {
	if err := os.WriteFile(filepath.Join(s.dir, "password"), []byte(s.password), 0o600); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if err := s.giveToNobody(); err != nil {
			return fmt.Errorf("it refuses to run as root, and can't be run as another user: %w", err)
		}
	}
	initdb := s.command("initdb", "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

// nobody is the user and group that run the server for root.
const nobody = 65534

func (s *Server) giveToNobody() (err error) {
	if !othersCanEnter(filepath.Dir(s.dir)) {
		return fmt.Errorf("only root can enter %s: set TMPDIR", filepath.Dir(s.dir))
	}
	if !othersCanEnter(s.bin) {
		if s.bin, err = copyInstallation(filepath.Join(s.dir, "installation"), s.bin); err != nil {
			return err
		}
	}
	return filepath.WalkDir(s.dir, func(path string, _ os.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, nobody, nobody))
	})
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"LC_ALL=C", "TZ=GMT0", "PATH=" + os.Getenv("PATH")}, processAttributes()
	return cmd
}

// freePort picks from below the ports that the system hands out, so that it stays free while the server is down.
func freePort() (port int) {
	for range 100 {
		port = 10_000 + mathrand.N(20_000)
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			_ = listener.Close()
			break
		}
	}
	return port
}

// URL returns that of the database "postgres", for its superuser. It lasts across Kill and Start.
func (s *Server) URL() string { return s.url("postgres") }

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/%s?sslmode=disable", s.password, s.port, database)
}

// Database makes an empty database, which lasts as long as the server, and returns its URL.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, s.URL(), "CREATE DATABASE "+name)
	return s.url(name)
}

// Exec runs SQL on a connection of its own, and returns the first value that it gives, as text.
func Exec(t testing.TB, url, sql string) string {
	t.Helper()
	ctx := must.Context(t)
	conn, err := pgconn.Connect(ctx, url)
	must.OK(t, err)
	defer conn.Close(ctx) //nolint:errcheck // its work is done
	results, err := conn.Exec(ctx, sql).ReadAll()
	must.OK(t, err)
	for _, result := range results {
		if len(result.Rows) > 0 {
			return string(result.Rows[0][0])
		}
	}
	return ""
}

// Start starts the server if it is down, and waits until it takes connections.
func (s *Server) Start() error {
	if s.process != nil {
		return nil
	}
	cmd := s.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(s.port),
		"--unix_socket_directories=", "--dynamic_shared_memory_type=mmap")
	for _, setting := range s.settings {
		cmd.Args = append(cmd.Args, "-c", setting)
	}
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // only the server writes it
	cmd.Stdout, cmd.Stderr = log, log

	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // the server is told to quit when the thread that started it ends
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return err
	}
	s.process, s.exited = cmd.Process, exited
	if err := s.awaitReady(); err != nil {
		s.stop()
		out, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}

// awaitReady watches the server's pid file, as pg_ctl does.
func (s *Server) awaitReady() error {
	for deadline := time.After(startTimeout); ; {
		status, _ := os.ReadFile(filepath.Join(s.dir, "data", "postmaster.pid"))
		if lines := strings.Fields(string(status)); len(lines) > 1 && lines[0] == fmt.Sprint(s.process.Pid) && lines[len(lines)-1] == "ready" {
			return nil
		}
		select {
		case <-s.exited:
			return errors.New("postgres exited")
		case <-deadline:
			return fmt.Errorf("postgres was not ready after %v", startTimeout)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (s *Server) stop() {
	if s.process == nil {
		return
	}
	_ = s.Resume()
	if s.process.Signal(syscall.SIGQUIT) != nil { // it then ends its children, and frees its shared memory
		_ = s.process.Kill()
	}
	<-s.exited
	s.process = nil
}

func (s *Server) remove() {
	s.stop()
	_ = os.RemoveAll(s.dir)
}
