// Package claim keeps one writer to a session log, across programs.
//
// Each runtime has a holder file, locked for as long as it lives: the runtime's
// process inherits the lock, so it outlasts a killed host. A session's claim is
// a file that names a holder. It is void once that holder's lock is free.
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

// ErrHeld means that a live holder has the session.
var ErrHeld = errors.New("claimed by a live holder")

const holderPrefix = "holder-"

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
	// A new name for each try: someone who found the last one unlocked may be about to remove it.
	file, err := lock(func() string { return filepath.Join(dir, holderPrefix+rand.Text()) })
	if err != nil {
		return nil, err
	}
	h := &Holder{dir: dir, name: filepath.Base(file.Name()), file: file}
	h.clearDead()
	return h, nil
}

// File returns the lock, for the runtime to inherit.
func (h *Holder) File() *os.File { return h.file }

// Close voids all of the holder's claims.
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
	_, err = file.WriteAt([]byte(h.name), 0) // all names are of one length
	return err
}

// Release gives the session up, if this holder has it.
func (h *Holder) Release(sessionID string) error {
	file, owner, err := h.open(sessionID)
	switch {
	case err != nil:
		return err
	case owner == h.name || owner == "":
		_ = file.Truncate(0) // void, even where an open file cannot be removed
		remove(file)
	default:
		unlock(file)
	}
	return nil
}

// open locks a session's claim and reads who has it.
func (h *Holder) open(sessionID string) (file *os.File, owner string, err error) {
	if runtime.GOOS == "darwin" || runtime.GOOS == "windows" {
		sessionID = strings.ToLower(sessionID) // ids that differ in case share a log there
	}
	path := filepath.Join(h.dir, fmt.Sprintf("session-%x", sha256.Sum256([]byte(sessionID))))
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

// alive reports whether a holder's lock is taken. In doubt, it is.
func (h *Holder) alive(name string) bool {
	if !strings.HasPrefix(name, holderPrefix) || name != filepath.Base(name) {
		return false
	}
	file, err := os.OpenFile(filepath.Join(h.dir, name), os.O_RDWR, 0)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	if flock.Try(file, flock.Shared) != nil { // shared, or two who ask would take each other for the holder
		_ = file.Close()
		return true
	}
	remove(file)
	return false
}

// clearDead removes the holder files that killed hosts left.
func (h *Holder) clearDead() {
	entries, _ := os.ReadDir(h.dir)
	for _, entry := range entries {
		h.alive(entry.Name())
	}
}

// lock creates and locks a file. Others keep such a lock for microseconds, unless
// they are paused, so it tries for a second.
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

// stillAt reports whether file was not removed before we locked it.
func stillAt(file *os.File, path string) bool {
	opened, err1 := file.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}

func unlock(file *os.File) {
	flock.Unlock(file)
	_ = file.Close()
}

// remove deletes a file that the caller has locked. Windows removes only a
// file that nobody has open, which is as safe as the lock.
func remove(file *os.File) {
	err := os.Remove(file.Name())
	if unlock(file); err != nil && runtime.GOOS == "windows" {
		_ = os.Remove(file.Name())
	}
}
