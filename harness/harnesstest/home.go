package harnesstest

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/flock"
)

// A home is the folder in which a fake stores sessions. A session's log is a file
// of its prompts, which stays open and locked until the process ends.
type home struct{ dir string }

func (h *home) create(id string) (*json.Encoder, error) {
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := h.lock(id, os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return json.NewEncoder(file), nil
}

func (h *home) open(id string) (log *json.Encoder, prompts []string, err error) {
	file, err := h.lock(id, 0)
	if err != nil {
		return nil, nil, err
	}
	for stored := json.NewDecoder(file); stored.More(); {
		var prompt string
		if err := stored.Decode(&prompt); err != nil {
			return nil, nil, errors.Join(fmt.Errorf("session %q: stored log is corrupt: %w", id, err), file.Close())
		}
		prompts = append(prompts, prompt)
	}
	return json.NewEncoder(file), prompts, nil
}

func (h *home) lock(id string, flags int) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(h.dir, fmt.Sprintf("%x", sha256.Sum256([]byte(id)))), flags|os.O_RDWR, 0o600)
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil, fmt.Errorf("session %q already exists", id)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("session %q not found", id)
	case err != nil:
		return nil, err
	}
	if flock.Try(file, flock.Exclusive) != nil {
		return nil, errors.Join(fmt.Errorf("session %q is already owned by an active write handle", id), file.Close())
	}
	return file, nil
}
