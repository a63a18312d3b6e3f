package claim

import (
	"errors"
	"os"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// borrowerPrefix marks a holder that is no runtime.
const borrowerPrefix = holderPrefix + "store-"

// Check reports whether a session has a claim, valid or not. It fails with [ErrHeld] if a running runtime has it.
func Check(stateDir, sessionID string) (claimed bool, err error) {
	h := &Holder{dir: Dir(stateDir)}
	owner, err := os.ReadFile(h.path(sessionID))
	if disk.Missing(err) {
		return false, nil
	} else if err == nil && h.isRuntime(string(owner)) {
		err = ErrHeld
	}
	return true, err
}

// Borrow keeps runtimes off a session until release is called, or fails with [ErrHeld].
// It does not keep other borrowers off, so that one that is paused holds nobody up: they need a lock of their own.
func Borrow(stateDir, sessionID string) (release func(), err error) {
	h, err := newHolder(stateDir, borrowerPrefix)
	if err != nil {
		return nil, err
	}
	file, owner, err := h.open(sessionID)
	if errors.Is(err, ErrHeld) { // a paused program has the claim's file locked, which keeps runtimes off too
		h.Close()
		_, err = Check(stateDir, sessionID)
		return func() {}, err
	} else if err == nil {
		if err = ErrHeld; !h.isRuntime(owner) {
			_, err = file.WriteAt([]byte(h.name), 0)
		}
		unlock(file)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	return func() {
		_ = h.Release(sessionID) // Close ends the claim in any case
		h.Close()
	}, nil
}

func (h *Holder) isRuntime(name string) bool {
	return !strings.HasPrefix(name, borrowerPrefix) && h.alive(name)
}
