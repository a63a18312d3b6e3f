package durable

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/troupe/troupe/internal/disk"
)

const streamPrefix = "stream-"

// Stream returns Results whose rows go to w. Their files stay in the state folder.
func Stream(w io.Writer, opts Options) *Results {
	s := &stream{out: w, dir: streamDir(opts.StateDir)}
	if file, ok := w.(*os.File); ok {
		if path := disk.Resolve(file.Name()); isRegular(path) {
			s.path = path
			s.file, _ = file.Stat()
		}
	}
	return &Results{Saved: Saved{stateDir: opts.StateDir}, dir: s.dir, rows: s, close: s.close}
}

func openStream(path string, opts Options) (*Results, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	r := Stream(file, opts)
	closeStream := r.close
	r.close = func() error { return errors.Join(closeStream(), file.Close()) }
	return r, nil
}

// streamDir is for results that have no folder beside them. It is made when it is first used.
func streamDir(stateDir string) func() (string, error) {
	return sync.OnceValues(func() (string, error) { return makeDir(stateDir, streamPrefix+rand.Text()) })
}

// A stream also keeps its rows with its files, since it may lead into a workspace, as through tee.
type stream struct {
	out  io.Writer
	dir  func() (string, error)
	kept *os.File

	// These are set if out is known to be a regular file, as after "> results".
	path string
	file os.FileInfo
}

func (s *stream) Write(line []byte) (int, error) {
	if dir, err := s.dir(); err == nil && s.kept == nil {
		s.kept, _ = disk.Open(filepath.Join(dir, rowsName), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	}
	_, _ = s.kept.Write(line) // the row matters more than its copy
	return s.out.Write(line)
}

func (s *stream) close() error {
	if s.kept == nil {
		return nil
	}
	_ = s.kept.Close()
	if now, _ := os.Lstat(s.path); s.path != "" && !os.SameFile(now, s.file) {
		return fmt.Errorf("%s was removed or replaced during the batch: its rows are in %s", s.path, s.kept.Name())
	}
	return nil
}
