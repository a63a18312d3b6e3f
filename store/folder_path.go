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

// path returns where a log is kept. It spells out the id, so that even a damaged log has one.
// Capitals are escaped for file systems that ignore case, and a long name is split into folders.
func (f *Folder) path(id string) string {
	var name []byte
	for _, c := range []byte(id) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			name = append(name, c)
		} else {
			name = fmt.Appendf(name, "%%%02x", c)
		}
	}
	parts := []string{f.dir, shardName(shardOf(id))}
	for part := range slices.Chunk(name, maxName) {
		parts = append(parts, namePrefix+string(part))
	}
	return filepath.Join(parts...) + logSuffix
}

// idsIn returns the ids that have a file in a shard.
func (f *Folder) idsIn(shard int) (ids []string, err error) {
	dir := filepath.Join(f.dir, shardName(shard))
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
		if id, err := url.PathUnescape(strings.TrimSuffix(name, logSuffix)); err == nil && entry.Type().IsRegular() && f.path(id) == path {
			ids = append(ids, id)
		}
		return nil
	})
	return ids, err
}
