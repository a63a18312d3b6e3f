package store

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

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
