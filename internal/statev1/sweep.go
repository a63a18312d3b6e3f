package statev1

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	sweepEvery   = time.Hour
	leftoverLife = 24 * time.Hour
)

var isOneShot = regexp.MustCompile(`^oneshot-[A-Z2-7]{26}$`).MatchString

// sweep now and then removes the logs that crashed one-shot runs have left, and
// empty workspaces. It ignores errors: the next sweep tries again.
func (f *Folder) sweep() {
	if len(f.workspaces) == 0 || time.Since(f.swept) < sweepEvery {
		return
	}
	f.swept = time.Now()
	isRecent := func(log *file) bool { return time.Since(log.info.ModTime()) < leftoverLife }
	for id, sessions := range f.byID {
		if !isOneShot(id) {
			continue
		}
		roots, err := readAll(sessions, func(*file) bool { return true })
		if err != nil || slices.ContainsFunc(roots, isRecent) {
			continue
		}
		if subagents, err := f.descendants(id); err == nil && !slices.ContainsFunc(subagents, isRecent) {
			for _, log := range slices.Backward(slices.Concat(roots, subagents)) {
				if log.remove() != nil {
					break
				}
			}
		}
	}
	for name, w := range f.workspaces {
		if len(w.sessions) == 0 && time.Since(w.stamp.modified) > leftoverLife {
			_ = os.Remove(filepath.Join(f.dir, name) + string(filepath.Separator)) // only if it is an empty directory
		}
	}
}
