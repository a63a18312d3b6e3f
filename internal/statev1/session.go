package statev1

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

const (
	fileName  = "session.jsonl"
	maxHeader = 1 << 20
)

// A session is a folder in the index.
type session struct {
	id, dir string
}

// unescape returns the id that a folder is named after. Each "~" in a name begins four hex digits.
func unescape(name string) (id string, ok bool) {
	for {
		plain, rest, found := strings.Cut(name, "~")
		if id += plain; !found {
			return id, !strings.ContainsFunc(id, func(r rune) bool { return r < ' ' || r > '~' })
		} else if len(rest) < 4 {
			return "", false
		}
		code, err := strconv.ParseUint(rest[:4], 16, 16)
		if err != nil {
			return "", false
		}
		id, name = id+string(rune(code)), rest[4:]
	}
}

// A file is a session's log, as it was at one moment.
type file struct {
	Type   string `json:"type"` // empty if the log does not begin with its session's header
	ID     string `json:"id"`
	Cwd    string `json:"cwd"`
	Parent string `json:"parentSession"`

	dir  string
	info fs.FileInfo
}

func (f *file) path() string      { return filepath.Join(f.dir, fileName) }
func (f *file) workspace() string { return filepath.Dir(f.dir) }

// read returns the session's log, or nil if it has none.
func (s *session) read() (*file, error) {
	f := &file{dir: s.dir}
	log, err := os.Open(f.path())
	if disk.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer log.Close() //nolint:errcheck // it was only read
	if f.info, err = log.Stat(); err != nil || !f.info.Mode().IsRegular() {
		return nil, err
	}
	header, err := bufio.NewReaderSize(io.LimitReader(log, maxHeader), 512).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err != nil || json.Unmarshal(header, f) != nil || f.Type != "session" || f.ID != s.id {
		return &file{ID: s.id, dir: s.dir, info: f.info}, nil
	}
	return f, nil
}

// remove deletes the session's folder, unless the log has changed since it was read.
func (f *file) remove() error {
	now, err := os.Stat(f.path())
	if disk.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if now.Size() != f.info.Size() || !now.ModTime().Equal(f.info.ModTime()) {
		return &fs.PathError{Op: "remove", Path: f.path(), Err: errors.New("it is still being written")}
	}
	return os.RemoveAll(f.dir)
}
