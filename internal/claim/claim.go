// Package claim makes sure that a session's log has only one writer, across programs.
//
// Each runtime has a holder file, which is locked while the runtime runs. The runtime's
// process inherits the lock, so it stays locked if the host is killed. A session's claim
// is a file that names a holder. The claim is valid only while that holder's file is locked.
package claim

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/flock"
)

// ErrHeld means that another holder, which is still running, has claimed the session.
var ErrHeld = errors.New("claimed by a live holder")

const (
	holderPrefix = "holder-"
	nameLength   = len(holderPrefix) + 26
)

// A Holder claims sessions for one runtime. It is safe for concurrent use, on different sessions.
type Holder struct {
	dir, name string
	file      *os.File
}

// NewHolder registers a holder under stateDir.
func NewHolder(stateDir string) (*Holder, error) {
	dir := filepath.Join(stateDir, "claims")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// Each attempt uses a new name, because another program that saw the last file unlocked may be about to remove it.
	file, err := lock(func() string { return filepath.Join(dir, (holderPrefix + rand.Text())[:nameLength]) })
	if err != nil {
		return nil, err
	}
	h := &Holder{dir: dir, name: filepath.Base(file.Name()), file: file}
	h.clearDead()
	return h, nil
}

// File returns the lock, for the runtime to inherit.
func (h *Holder) File() *os.File { return h.file }

// Close ends all of the holder's claims.
func (h *Holder) Close() { remove(h.file) }

// Claim takes the session, or fails with [ErrHeld].
func (h *Holder) Claim(sessionID string) error {
	file, owner, err := h.open(sessionID)
	if err != nil {
		return err
	}
	defer unlock(file)
	if owner != h.name && h.alive(owner) {
		return ErrHeld
	}
	_, err = file.WriteAt([]byte(h.name), 0) // all names have the same length, so this overwrites the old one
	return err
}

// Release gives the session up, if this holder has it.
func (h *Holder) Release(sessionID string) error {
	file, owner, err := h.open(sessionID)
	switch {
	case err != nil:
		return err
	case owner == h.name || owner == "":
		_ = file.Truncate(0) // this ends the claim even on systems that cannot remove an open file
		remove(file)
	default:
		unlock(file)
	}
	return nil
}

// open locks a session's claim file and returns the name of its owner.
func (h *Holder) open(sessionID string) (file *os.File, owner string, err error) {
	path := h.path(sessionID)
	if file, err = lock(func() string { return path }); err != nil {
		return nil, "", err
	}
	content, err := io.ReadAll(file)
	if err != nil {
		unlock(file)
		return nil, "", err
	}
	return file, string(content), nil
}

func (h *Holder) path(sessionID string) string {
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		sessionID = strings.ToLower(sessionID) // ids that differ in case share a log there
	}
	return filepath.Join(h.dir, fmt.Sprintf("session-%x", sha256.Sum256([]byte(sessionID))))
}

// alive reports whether a holder's file is locked, and removes the file if it is not.
// If that cannot be determined, it reports true.
func (h *Holder) alive(name string) bool {
	if !strings.HasPrefix(name, holderPrefix) || name != filepath.Base(name) {
		return false
	}
	file, err := os.OpenFile(filepath.Join(h.dir, name), os.O_RDWR, 0)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	// With an exclusive lock, two programs that check at once would mistake each other for the holder.
	if flock.Try(file, flock.Shared) != nil {
		_ = file.Close()
		return true
	}
	remove(file)
	return false
}

// clearDead removes the holder files of hosts that were killed.
func (h *Holder) clearDead() {
	entries, _ := os.ReadDir(h.dir)
	for _, entry := range entries {
		h.alive(entry.Name())
	}
}

// lock creates and locks a file. It retries for a second: other programs hold
// such a lock for only microseconds, unless they are paused.
func lock(nextPath func() string) (*os.File, error) {
	for range 200 {
		path := nextPath()
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		err = flock.Try(file, flock.Exclusive)
		if err == nil && stillAt(file, path) {
			return file, nil
		}
		unlock(file)
		if err != nil && !errors.Is(err, flock.ErrLocked) {
			return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, ErrHeld
}

// stillAt reports whether path still names file. Another program may have removed it before we locked it.
func stillAt(file *os.File, path string) bool {
	opened, err1 := file.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}

func unlock(file *os.File) {
	flock.Unlock(file)
	_ = file.Close()
}

// remove deletes a file that the caller has locked. Windows cannot remove an open
// file, so there it is closed first. That is safe: the removal fails if another program has opened it.
func remove(file *os.File) {
	err := os.Remove(file.Name())
	if unlock(file); err != nil && runtime.GOOS == "windows" {
		_ = os.Remove(file.Name())
	}
}
