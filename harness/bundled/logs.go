package bundled

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/messages"
)

const logsDir = "sessions"

// A SessionLog describes a conversation on disk.
type SessionLog struct {
	ID        string
	Workspace string
	Updated   time.Time
	Bytes     int64 // with its subagents' logs
}

// Sessions lists the conversations in stateDir, the latest first. An empty
// stateDir means the default, as in [Options].
func Sessions(stateDir string) ([]SessionLog, error) {
	_, logs, err := readLogs(stateDir)
	var sessions []SessionLog
	for _, root := range logs[""] {
		if messages.IsOneShot(root.ID) {
			continue
		}
		session := SessionLog{ID: root.ID, Workspace: root.Cwd, Updated: root.info.ModTime()}
		for _, member := range logs.takeTree(root) {
			session.Bytes += member.info.Size()
		}
		sessions = append(sessions, session)
	}
	slices.SortFunc(sessions, func(a, b SessionLog) int { return b.Updated.Compare(a.Updated) })
	return sessions, err
}

// RemoveSession deletes a conversation's log, and those of its subagents. It
// gives harness.ErrSessionLocked while a runtime has the session open, and
// fs.ErrNotExist if there is none.
func RemoveSession(stateDir, id string) error {
	state, logs, err := readLogs(stateDir)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(logs[""], func(l *log) bool { return l.ID == id })
	if i < 0 {
		return fmt.Errorf("session %q: %w", id, fs.ErrNotExist)
	}

	holder, err := claim.NewHolder(state)
	if err != nil {
		return err
	}
	defer holder.Close()
	if err := holder.Claim(id); errors.Is(err, claim.ErrHeld) {
		return fmt.Errorf("%q: %w", id, harness.ErrSessionLocked)
	} else if err != nil {
		return err
	}
	for _, member := range slices.Backward(logs.takeTree(logs[""][i])) { // the root goes last, so that a retry can still find what remains
		if err := os.RemoveAll(member.dir); err != nil {
			return err
		}
	}
	return holder.Release(id)
}

// A log is a session's file, as its first line describes it.
type log struct {
	ID     string `json:"id"`
	Cwd    string `json:"cwd"`
	Parent string `json:"parentSession"`

	dir  string
	info fs.FileInfo
}

// logsByParent groups logs by their parent session's id. Root sessions are under "".
type logsByParent map[string][]*log

// takeTree returns root and the logs of all its subagents, parents first. It removes the subagents from logs.
func (logs logsByParent) takeTree(root *log) []*log {
	members := []*log{root}
	for i := 0; i < len(members); i++ {
		members = append(members, logs[members[i].ID]...)
		delete(logs, members[i].ID) // so that a cycle of parent ids cannot loop for ever
	}
	return members
}

func readLogs(chosen string) (state string, logs logsByParent, err error) {
	if state, err = stateDir(chosen); err != nil {
		return "", nil, err
	}
	root := filepath.Join(state, logsDir)
	if _, err := os.ReadDir(root); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", nil, err // Glob would ignore this error, and report an empty folder
	}
	paths, _ := fs.Glob(os.DirFS(root), "*/*/session.jsonl")
	logs = logsByParent{}
	for _, path := range paths {
		if l := readLog(filepath.Join(root, path)); l != nil {
			logs[l.Parent] = append(logs[l.Parent], l)
		}
	}
	return state, logs, nil
}

// readLog returns nil for a file that has just been removed, or is not a session log.
func readLog(path string) *log {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	l := &log{dir: filepath.Dir(path)}
	if l.info, err = file.Stat(); err != nil || json.NewDecoder(file).Decode(l) != nil || l.ID == "" {
		return nil
	}
	return l
}
