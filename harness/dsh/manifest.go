package dsh

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// manifestFile lists an installation's files. It detects accidents, not tampering.
const manifestFile = "manifest.json"

type listing struct {
	Size       int64
	Executable bool `json:",omitempty"`
	CRC        uint32
}

// sealedAt is the modification time of every installed file. A file that still has it has not been
// written to, and need not be read. It is a whole second, so that archives and images keep it.
var sealedAt = time.Date(2020, time.January, 1, 0, 0, 0, 0, time.UTC)

// seal writes the manifest of dir. It lets everyone read all that is there, and only its owner write, whatever the umask.
func seal(dir string) error {
	manifest := map[string]listing{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		path := filepath.Join(dir, name)
		executable := info.Mode()&0o100 != 0
		share(path, executable || info.IsDir())
		if info.IsDir() {
			return nil
		}
		_ = os.Chtimes(path, sealedAt, sealedAt) // without it, verify reads the file
		crc, err := checksum(path)
		manifest[name] = listing{Size: info.Size(), CRC: crc, Executable: executable}
		return err
	})
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(manifest) // this type always marshals
	path := filepath.Join(dir, manifestFile)
	if err := os.WriteFile(path, encoded, 0o644); err != nil {
		return err
	}
	share(path, false)
	return nil
}

func share(path string, executable bool) {
	mode := fs.FileMode(0o644)
	if executable {
		mode = 0o755
	}
	_ = os.Chmod(path, mode) // some file systems have no permissions
}

// verify returns an error that names a missing or changed file, if the installation in dir has one.
func verify(dir string) error {
	encoded, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return err
	}
	var manifest map[string]listing
	if err := json.Unmarshal(encoded, &manifest); err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(dir, manifestFile), err)
	}
	for name, want := range manifest {
		if err := want.check(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (l listing) check(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if l.Executable && info.Mode()&0o100 == 0 {
		return fmt.Errorf("%s is no longer executable", path)
	}
	if info.Size() == l.Size && info.ModTime().Equal(sealedAt) {
		return nil
	}
	crc, err := checksum(path)
	if err == nil && crc != l.CRC {
		return fmt.Errorf("%s has changed", path)
	}
	return err
}

func checksum(path string) (uint32, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close() //nolint:errcheck // it was only read
	hash := crc32.NewIEEE()
	_, err = io.Copy(hash, file)
	return hash.Sum32(), err
}
