package bundled

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupe/troupe/internal/disk"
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
	target := filepath.Join(dir, fmt.Sprintf("cordis-%.8x.yml", sha256.Sum256(content)))
	return target, disk.Replace(target, content)
}
