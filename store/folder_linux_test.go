package store_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

const childDir = "TROUPE_TEST_FOLDER"

// A child is a program that runs the same test as its parent, and finds itself in [inChild].
type child struct {
	*exec.Cmd
	in  io.WriteCloser
	out *bufio.Scanner
}

func (s site) startChild() *child {
	c := &child{Cmd: exec.Command(os.Args[0], "-test.run=^"+s.t.Name()+"$")}
	c.Env, c.Stderr = append(os.Environ(), childDir+"="+s.dir, "GORACE=atexit_sleep_ms=0"), os.Stderr
	c.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c.in, c.out = must.Get(c.StdinPipe()), bufio.NewScanner(must.Get(c.StdoutPipe()))
	must.OK(s.t, c.Start())
	s.t.Cleanup(func() { _, _ = c.Process.Kill(), c.Wait() })
	return c
}

func inChild(t *testing.T) (site, bool) {
	dir := os.Getenv(childDir)
	return site{t: t, ctx: must.Context(t), dir: dir}.reopen(), dir != ""
}

func (c *child) line() string {
	c.out.Scan()
	return c.out.Text()
}

func (c *child) signal(signal syscall.Signal) { _ = c.Process.Signal(signal) }

// finish closes the child's input, and waits for its part of the test to pass.
func (c *child) finish(t *testing.T) {
	t.Helper()
	must.OK(t, c.in.Close())
	var output []string
	for c.out.Scan() {
		output = append(output, c.out.Text())
	}
	must.True(t, c.Wait() == nil, "the child passes:\n%s", strings.Join(output, "\n"))
}

// holdUntilTold writes to some conversations, and returns their locks when its input ends.
func (s site) holdUntilTold(ids ...string) (writers []store.Writer) {
	for _, id := range ids {
		writers = append(writers, s.lock(id))
		must.OK(s.t, writers[len(writers)-1].Append(s.ctx, entry("one")))
	}
	fmt.Println("holding")
	must.Get(io.ReadAll(os.Stdin))
	return writers
}

func TestKilledHolder(t *testing.T) {
	if s, ok := inChild(t); ok {
		s.holdUntilTold("c", "never locked again")
		return
	}
	s := newSite(t)
	c := s.startChild()
	must.Equal(t, c.line(), "holding")
	s.wantHeld("c")
	c.signal(syscall.SIGKILL)

	ctx, cancel := context.WithTimeout(s.ctx, 4*time.Second) // less than a paused one is given
	defer cancel()
	must.OK(t, store.WithLock(ctx, s, "c", func(w store.Writer) error { return w.Append(s.ctx, entry("two")) }))
	must.Equal(t, s.reopen().info("c").Bytes, 6)
	must.Equal(t, len(s.glob("conversations/locks/*/*")), 0)
}

func TestPausedHolder(t *testing.T) {
	t.Parallel()
	if s, ok := inChild(t); ok {
		writers := s.holdUntilTold("written", "deleted", "only locked", "unwanted")
		for _, w := range writers[:3] {
			must.Is(t, w.Append(s.ctx, entry("late")), store.ErrLockLost)
			must.Is(t, w.Delete(s.ctx), store.ErrLockLost)
		}
		must.OK(t, writers[3].Append(s.ctx, entry("two")))
		return
	}
	s := newSite(t)
	c := s.startChild()
	must.Equal(t, c.line(), "holding")
	c.signal(syscall.SIGSTOP)

	// Short waits add up.
	must.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		return store.WithLock(ctx, s, "only locked", func(store.Writer) error { return nil }) == nil
	})
	s.remove("deleted")
	w := s.lock("written")
	must.OK(t, w.Append(s.ctx, entry("two")))
	c.signal(syscall.SIGCONT)
	c.finish(t)

	must.OK(t, w.Append(s.ctx, entry("three")))
	must.Equal(t, s.read("written"), "onetwothree")
	must.Equal(t, s.read("only locked"), "one")
	must.Equal(t, s.read("unwanted"), "onetwo")
	must.Equal(t, s.ids(), "only locked unwanted written")
}

// Programs take turns as fast as they can, and are killed, or paused and passed over, wherever they happen to be.
func TestAcknowledgedEntriesSurvive(t *testing.T) {
	t.Parallel()
	if s, ok := inChild(t); ok {
		for {
			_ = store.WithLock(s.ctx, s, "c", func(w store.Writer) (err error) {
				for i := 0; i < 3 && err == nil; i++ {
					line := fmt.Sprintln(w.Info().Bytes, os.Getpid(), rand.Int())
					if err = w.Append(s.ctx, entry(line)); err == nil {
						fmt.Print(line)
					}
				}
				return err
			})
			must.OK(t, s.ctx.Err())
		}
	}

	s, random := newSite(t), rand.New(rand.NewPCG(1, 2))
	imported := s.putV1("w", "c", "")
	var acknowledged sync.Map
	var readers sync.WaitGroup
	progress := make(chan struct{})
	start := func() *child {
		c := s.startChild()
		readers.Go(func() {
			for c.out.Scan() {
				acknowledged.Store(c.out.Text()+"\n", true)
				select {
				case progress <- struct{}{}:
				default:
				}
			}
		})
		return c
	}
	children := []*child{start(), start()}
	for range 50 {
		must.Receive(t, progress)
		time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond) // to vary the instruction
		i := random.IntN(len(children))
		if random.IntN(15) == 0 {
			children[i].signal(syscall.SIGKILL)
			children[i] = start()
			continue
		}
		children[i].signal(syscall.SIGSTOP)
		// Without its heartbeat or its ticket, it is passed over at once.
		gone := filepath.Join(s.dir, "conversations/locks", []string{"", "heartbeats"}[random.IntN(2)])
		for range 4 {
			must.Eventually(t, func() bool {
				select {
				case <-progress:
					return true
				case <-time.After(10 * time.Millisecond):
					_ = os.RemoveAll(gone)
					return false
				}
			})
		}
		children[i].signal(syscall.SIGCONT)
	}
	for _, c := range children {
		c.signal(syscall.SIGKILL)
	}
	readers.Wait()

	log, ok := strings.CutPrefix(s.read("c"), imported)
	must.True(t, ok, "the log begins with what was imported")
	offset := len(imported)
	for line := range strings.Lines(log) {
		must.True(t, strings.HasPrefix(line, fmt.Sprint(offset, " ")), "%q is where its writer put it, not at %d", line, offset)
		offset += len(line)
		acknowledged.Delete(line)
	}
	for line := range acknowledged.Range {
		t.Errorf("%q was acknowledged, and is lost", line)
	}
}

// withLimit calls f while a resource is limited.
func withLimit(t *testing.T, resource int, limit uint64, f func()) {
	var old syscall.Rlimit
	must.OK(t, syscall.Getrlimit(resource, &old))
	must.OK(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: limit, Max: old.Max}))
	defer func() { must.OK(t, syscall.Setrlimit(resource, &old)) }()
	f()
}

func TestFullDisk(t *testing.T) {
	s, ok := inChild(t)
	if !ok {
		newSite(t).startChild().finish(t)
		return
	}
	w, want := s.lock("c"), ""
	for _, data := range []string{strings.Repeat("1", 5000), strings.Repeat("2", 5000)} {
		withLimit(t, syscall.RLIMIT_FSIZE, uint64(len(want)+3000), func() { must.Is(t, w.Append(s.ctx, entry(data)), syscall.EFBIG) })
		log, _ := s.tryRead("c")
		must.Equal(t, log, want)
		must.OK(t, w.Append(s.ctx, entry(data)))
		want += data
		must.Equal(t, s.read("c"), want)
	}

	s, want = s.reopen(), s.putV1("w", "old", "")
	withLimit(t, syscall.RLIMIT_FSIZE, 100, func() {
		_, err := s.Lock(s.ctx, "old")
		must.Is(t, err, syscall.EFBIG)
	})
	s.write("old", "+")
	must.Equal(t, s.read("old"), want+"+")
}

// Each limit makes a later open fail.
func TestTooManyOpenFiles(t *testing.T) {
	s, ok := inChild(t)
	if !ok {
		newSite(t).startChild().finish(t)
		return
	}
	for limit := range uint64(20) {
		id := fmt.Sprint("c", limit)
		want := s.putV1("w", id, "") + s.putV1("w", id+"-child", id)
		s := s.reopen()
		withLimit(t, syscall.RLIMIT_NOFILE, limit, func() {
			if log, err := s.tryRead(id); !errors.Is(err, syscall.EMFILE) {
				must.Equal(t, log, want)
			}
			if page, _, err := s.List(s.ctx, "", 100); !errors.Is(err, syscall.EMFILE) {
				must.Equal(t, len(page), int(limit)+1)
			}
			ctx, cancel := context.WithTimeout(s.ctx, time.Second)
			defer cancel()
			if store.WithLock(ctx, s, id, func(w store.Writer) error { return w.Append(ctx, entry("1")) }) == nil {
				want += "1"
			}
		})
		s.write(id, "2")
		must.Equal(t, s.read(id), want+"2")
	}
}
