package bundled

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// checksumsFile maps an installation's files to their CRC-32. It detects accidents, not tampering.
const checksumsFile = "checksums.json"

// Only these files are listed: those that Node loads, and programs. Most of a package is
// types, source maps and documents, and reading those would slow down every Launch.
var loaded = []string{".js", ".mjs", ".cjs", ".json", ".yml", ".node", ".exe", ""}

func writeChecksums(dir string) error {
	sums, buffer := map[string]uint32{}, make([]byte, 64<<10)
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && slices.Contains(loaded, path.Ext(name)) {
			sums[name], err = checksum(filepath.Join(dir, name), buffer)
		}
		return err
	})
	if err != nil {
		return err
	}
	encoded, _ := json.Marshal(sums) // this type always marshals
	return os.WriteFile(filepath.Join(dir, checksumsFile), encoded, 0o644)
}

// verify returns an error that names a missing, unreadable or changed file, if the installation has one.
func verify(dir string) error {
	encoded, err := os.ReadFile(filepath.Join(dir, checksumsFile))
	if err != nil {
		return err
	}
	var sums map[string]uint32
	if err := json.Unmarshal(encoded, &sums); err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(dir, checksumsFile), err)
	}
	buffer := make([]byte, 64<<10)
	for name, want := range sums {
		file := filepath.Join(dir, name)
		if got, err := checksum(file, buffer); err != nil {
			return err
		} else if got != want {
			return fmt.Errorf("%s has changed", file)
		}
	}
	return nil
}

func checksum(name string, buffer []byte) (uint32, error) {
	file, err := os.Open(name)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	hash := crc32.NewIEEE()
	_, err = io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer) // a File's WriteTo would allocate its own buffer
	return hash.Sum32(), err
}
