package bundled

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const ownComposition = "cordis.yml"

// copyComposition puts a user's composition in the state folder, and returns the copy's path.
// The original may be in a workspace, where a tool could change what the next runtime loads.
func copyComposition(path, state string) (string, error) {
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content)
	}
	if err != nil {
		return "", err
	}
	dir := filepath.Join(state, "compositions")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	stage, err := os.CreateTemp(dir, unfinished)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(stage.Name()) }()
	_, err = stage.Write(content)
	if err = errors.Join(err, stage.Close()); err != nil {
		return "", err
	}
	target := filepath.Join(dir, fmt.Sprintf("cordis-%.8x.yml", sha256.Sum256(content)))
	return target, os.Rename(stage.Name(), target)
}
