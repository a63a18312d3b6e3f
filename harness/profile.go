package harness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ProfileLaunch returns how to start an official dsh that you installed, with Troupe's plugin:
// "dsh --profile sdk", with home as its DSH_HOME and each patch file applied in order.
// Change the Command if dsh is not on PATH. Package dsh installs one for you.
func ProfileLaunch(home string, patches ...string) (Launch, error) {
	if home == "" {
		return Launch{}, errors.New("dsh home is empty")
	}
	home, err := filepath.Abs(home)
	if err != nil {
		return Launch{}, fmt.Errorf("dsh home: %w", err)
	}
	args := []string{"--profile", "sdk"}
	for _, patch := range patches {
		path, err := filepath.Abs(patch) // so that it cannot be taken for a flag, and does not depend on Launch.Dir
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return Launch{}, fmt.Errorf("dsh patch: %w", err)
		}
		args = append(args, "--patch", path)
	}
	return Launch{Command: "dsh", Args: args, AddEnv: []string{"DSH_HOME=" + home}, StateDir: home, Plugin: true}, nil
}
