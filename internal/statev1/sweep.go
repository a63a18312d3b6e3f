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
	// sweepLimit bounds what one sweep removes, because a turn is waiting for it.
	sweepLimit = 200
)

var isOneShot = regexp.MustCompile(`^oneshot-[A-Z2-7]{26}$`).MatchString

// sweep now and then removes the logs that crashed one-shot runs have left, and
// empty workspaces. It ignores errors: the next sweep tries again.
func (f *Folder) sweep() {
	if len(f.workspaces) == 0 || time.Now().Before(f.nextSweep) {
		return
	}
	removed := 0
	for id := range f.byID {
		if removed < sweepLimit && isOneShot(id) && f.removeIfOld(id) {
			removed++
		}
	}
	for name, w := range f.workspaces {
		dir := filepath.Join(f.dir, name) + string(filepath.Separator) // so that a stray file is left alone
		if removed < sweepLimit && len(w.sessions) == 0 && isOld(w.stamp.modified) && os.Remove(dir) == nil {
			removed++
		}
	}
	if f.nextSweep = time.Now().Add(sweepEvery); removed == sweepLimit {
		f.nextSweep = time.Now().Add(time.Minute)
	}
}

// removeIfOld removes a one-shot run's logs, unless any has been written lately.
func (f *Folder) removeIfOld(id string) bool {
	isRecent := func(log *file) bool { return !isOld(log.info.ModTime()) }
	roots, _ := readAll(f.byID[id], func(*file) bool { return true })
	if len(roots) == 0 || slices.ContainsFunc(roots, isRecent) {
		return false
	}
	subagents, err := f.descendants(id)
	if err != nil || slices.ContainsFunc(subagents, isRecent) {
		return false
	}
	for _, log := range slices.Backward(slices.Concat(roots, subagents)) {
		if log.remove() != nil {
			return false
		}
	}
	return true
}

func isOld(modified time.Time) bool { return time.Since(modified) > leftoverLife }
