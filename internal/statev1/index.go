package statev1

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/disk"
)

// fewWorkspaces is how many can be checked for changes at next to no cost.
const fewWorkspaces = 32

var workspaceName = regexp.MustCompile(`^(--.+--|_no-cwd)$`)

type workspace struct {
	stamp    stamp
	sessions map[string]*session // by folder name
}

// A stamp tells whether a directory has changed. The zero value matches nothing.
type stamp struct {
	modified time.Time
	settled  bool // old enough that another change cannot get the same time
}

func stampOf(dir string) (stamp, error) {
	info, err := os.Stat(dir)
	if disk.Missing(err) {
		return stamp{settled: true}, nil
	} else if err != nil {
		return stamp{}, err
	}
	tick := 50 * time.Millisecond
	if info.ModTime().Nanosecond() == 0 { // the file system may count in seconds
		tick = 2 * time.Second
	}
	return stamp{info.ModTime(), time.Since(info.ModTime()).Abs() > tick}, nil
}

func (s stamp) matches(now stamp) bool { return s.settled && s.modified.Equal(now.modified) }

// refresh brings the index up to date. A runtime claims a conversation before it writes and
// releases it afterwards, so while the claims are unchanged the workspaces need not be checked.
func (f *Folder) refresh(thorough bool) error {
	sessions, err := stampOf(f.dir)
	if err != nil {
		return err
	}
	claims, err := stampOf(claim.Dir(f.stateDir))
	if err != nil {
		return err
	}
	if !f.sessions.matches(sessions) {
		if err := f.readWorkspaces(); err != nil {
			return err
		}
		thorough = true
	}
	if thorough || !f.claims.matches(claims) || len(f.workspaces) <= fewWorkspaces {
		for name, w := range f.workspaces {
			if err := f.readSessions(filepath.Join(f.dir, name), w); err != nil {
				f.claims = stamp{}
				return err
			}
		}
	}
	f.sessions, f.claims = sessions, claims
	f.sweep()
	return nil
}

func (f *Folder) readWorkspaces() error {
	names, err := namesIn(f.dir)
	if err != nil {
		return err
	}
	for name, w := range f.workspaces {
		if !names[name] {
			for _, s := range w.sessions {
				f.forget(s)
			}
			delete(f.workspaces, name)
		}
	}
	for name := range names {
		if f.workspaces[name] == nil && workspaceName.MatchString(name) {
			f.workspaces[name] = &workspace{sessions: map[string]*session{}}
		}
	}
	return nil
}

func (f *Folder) readSessions(dir string, w *workspace) error {
	now, err := stampOf(dir)
	if err != nil || w.stamp.matches(now) {
		return err
	}
	names, err := namesIn(dir)
	if err != nil {
		return err
	}
	for name, s := range w.sessions {
		if !names[name] {
			f.forget(s)
			delete(w.sessions, name)
		}
	}
	for name := range names {
		if w.sessions[name] != nil {
			continue
		}
		if id, ok := unescape(name); ok {
			s := &session{id: id, dir: filepath.Join(dir, name)}
			w.sessions[name] = s
			f.remember(s)
		}
	}
	w.stamp = now
	return nil
}

// readParents completes byParent.
func (f *Folder) readParents() error {
	for s := range f.unread {
		file, err := s.read()
		if err != nil {
			return err
		} else if file == nil || file.damaged {
			continue
		}
		delete(f.unread, s)
		if s.parent = file.Parent; s.parent != "" {
			f.byParent[s.parent] = append(f.byParent[s.parent], s)
		}
	}
	return nil
}

func (f *Folder) remember(s *session) {
	shard := f.shardOf(s.id)
	f.byID[s.id] = append(f.byID[s.id], s)
	f.byShard[shard] = append(f.byShard[shard], s)
	f.unread[s] = true
}

func (f *Folder) forget(s *session) {
	drop(f.byID, s.id, s)
	drop(f.byShard, f.shardOf(s.id), s)
	drop(f.byParent, s.parent, s)
	delete(f.unread, s)
}

func drop[K comparable](index map[K][]*session, key K, s *session) {
	index[key] = slices.DeleteFunc(index[key], func(other *session) bool { return other == s })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

func namesIn(dir string) (map[string]bool, error) {
	var list []string
	file, err := os.Open(dir)
	if err == nil {
		list, err = file.Readdirnames(0)
		_ = file.Close()
	}
	if err != nil && !disk.Missing(err) {
		return nil, err
	}
	names := make(map[string]bool, len(list))
	for _, name := range list {
		names[name] = true
	}
	return names, nil
}
