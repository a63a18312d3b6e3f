package dsh

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/disk"
)

//go:embed plugin/*.mjs plugin/patch.yml
var plugin embed.FS

// writePlugin puts the plugin in dsh's home, and returns its patch. Each version
// has a folder of its own, so that programs of different releases can share a home.
func writePlugin(home string) (patch string, err error) {
	entries, _ := plugin.ReadDir("plugin") // reading embedded files cannot fail
	contents, hash := make([][]byte, len(entries)), sha256.New()
	for i, entry := range entries {
		contents[i], _ = plugin.ReadFile("plugin/" + entry.Name())
		hash.Write(contents[i])
	}
	dir := filepath.Join(home, "troupe", fmt.Sprintf("plugin-%.8x", hash.Sum(nil)))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	for i, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if written, _ := os.ReadFile(path); !bytes.Equal(written, contents[i]) {
			if err := disk.Replace(path, contents[i]); err != nil {
				return "", err
			}
		}
	}
	return filepath.Join(dir, "patch.yml"), nil
}
