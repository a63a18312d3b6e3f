package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/dirlock"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/logfile"
)

// A Folder is a [Store] in a state folder, which any number of programs may share. Its file
// system must support flock. It has goroutines and open files only while a lock is held or
// awaited, or a log is being read, so it needs no closing.
//
// A program that dies frees its conversations at once. One that is paused loses each when
// another program has waited five seconds for it.
//
// The first call of Lock, Read or List imports the conversations that the first release wrote.
type Folder struct {
	stateDir, dir string
	locks         *dirlock.Dir
	imported      atomic.Bool // the first release's conversations

	mu    sync.Mutex
	swept [shards]time.Time
}

var _ Store = (*Folder)(nil)

// NewFolder returns the store in stateDir. It touches no file until it is used.
func NewFolder(stateDir string) *Folder {
	if abs, err := filepath.Abs(stateDir); err == nil {
		stateDir = abs
	}
	dir := filepath.Join(stateDir, "conversations")
	return &Folder{
		stateDir: stateDir,
		dir:      dir,
		locks:    dirlock.New(filepath.Join(dir, "locks")),
	}
}

// Lock implements [Store].
func (f *Folder) Lock(ctx context.Context, id string) (Writer, error) {
	for ctx.Err() == nil {
		var w *folderWriter
		err := f.importV1(ctx)
		if err == nil {
			w, err = f.lock(ctx, id)
		}
		if err == nil {
			return w, nil
		} else if !errors.Is(err, ErrLockLost) { // which means that this program was paused just now
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func infoOf(id string, state logfile.State) Info {
	if state.Bytes == 0 {
		return Info{ID: id, Revision: state.Revision}
	}
	return Info{ID: id, Workspace: state.Workspace, Updated: state.Updated, Bytes: state.Bytes, Revision: state.Revision}
}

func damagedInfo(id string) Info { return Info{ID: id, Revision: "damaged", Damaged: true} }

func damagedError(id string) error { return fmt.Errorf("%q: %w", id, ErrDamaged) }

const (
	shards = 256

	// namePrefix keeps a name from being one that Windows reserves.
	namePrefix = "_"
	logSuffix  = ".log"
	maxName    = 200
)

func shardName(n int) string { return hex.EncodeToString([]byte{byte(n)}) }

func shardOf(id string) int { return int(sha256.Sum256([]byte(id))[0]) }

func (f *Folder) logDir(shard int) string { return filepath.Join(f.dir, shardName(shard)) }

// path returns where a log is kept.
func (f *Folder) path(id string) string { return pathIn(f.logDir(shardOf(id)), id) }

// pathIn returns a conversation's file in dir. It spells out the id, so that even a damaged log has one.
// Capitals are escaped for file systems that ignore case, and a long name is split into folders.
func pathIn(dir, id string) string {
	var name []byte
	for _, c := range []byte(id) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			name = append(name, c)
		} else {
			name = fmt.Appendf(name, "%%%02x", c)
		}
	}
	parts := []string{dir}
	for part := range slices.Chunk(name, maxName) {
		parts = append(parts, namePrefix+string(part))
	}
	return filepath.Join(parts...) + logSuffix
}

// logsIn returns the ids that have a log in a shard. A file that was put in the wrong shard is nobody's log.
func (f *Folder) logsIn(shard int) ([]string, error) {
	ids, err := idsIn(f.logDir(shard))
	return slices.DeleteFunc(ids, func(id string) bool { return shardOf(id) != shard }), err
}

// idsIn returns the ids that have a file in dir.
func idsIn(dir string) (ids []string, err error) {
	err = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case disk.Missing(err):
			return nil
		case err != nil:
			return err
		case entry.IsDir() && path != dir && !strings.HasPrefix(entry.Name(), namePrefix):
			return fs.SkipDir
		}
		name := strings.ReplaceAll(path[len(dir):], string(filepath.Separator)+namePrefix, "")
		if id, err := url.PathUnescape(strings.TrimSuffix(name, logSuffix)); err == nil && entry.Type().IsRegular() && pathIn(dir, id) == path {
			ids = append(ids, id)
		}
		return nil
	})
	return ids, err
}

// Read implements [Store].
func (f *Folder) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	return f.ReadFrom(ctx, id, 0)
}

// ReadFrom serves the function [ReadFrom].
func (f *Folder) ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := f.importV1(ctx); err != nil {
		return nil, err
	}
	file, log, err := load(id, f.path(id))
	if err != nil {
		return nil, err
	} else if log.Bytes == 0 {
		_ = file.Close()
		return nil, ErrNotFound
	}
	data, err := log.Reader(offset)
	if err != nil {
		_ = file.Close()
		return nil, readError(id, err)
	}
	return &folderReader{data, file, ctx, id}, nil
}

// load opens a conversation's file for reading.
func load(id, path string) (*os.File, *logfile.Log, error) {
	file, err := disk.Open(path, os.O_RDONLY)
	if disk.Missing(err) {
		return nil, nil, ErrNotFound
	} else if err != nil {
		return nil, nil, err
	}
	log, err := logfile.Load(file)
	if err != nil {
		_ = file.Close()
		return nil, nil, readError(id, err)
	}
	return file, log, nil
}

type folderReader struct {
	io.Reader
	io.Closer
	ctx context.Context
	id  string
}

func (r *folderReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.Reader.Read(p)
	return n, readError(r.id, err)
}

func readError(id string, err error) error {
	if errors.Is(err, logfile.ErrDamaged) {
		return damagedError(id)
	}
	return err
}
