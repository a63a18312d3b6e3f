// Package userdir names the folders in which Troupe keeps a user's files by default.
package userdir

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

const cacheVariable = "TROUPE_CACHE_DIR"

// State returns the folder for conversations and other files that cannot be made again.
func State() (string, error) {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "troupe"), nil
	}
	if runtime.GOOS == "windows" || runtime.GOOS == "darwin" {
		base, err := os.UserConfigDir()
		return filepath.Join(base, "troupe"), err
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "troupe"), err
}

// Cache returns the folder for installations: chosen, or else $TROUPE_CACHE_DIR, or else one in the user's cache folder.
func Cache(chosen string) (string, error) {
	if dir := cmp.Or(chosen, os.Getenv(cacheVariable)); dir != "" {
		return filepath.Abs(dir)
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w; set %s", err, cacheVariable)
	}
	return filepath.Join(base, "troupe"), nil
}
