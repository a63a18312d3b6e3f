package bundled

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// build fills the empty folder dir with a runtime that starts, and that every user can read.
func build(ctx context.Context, node, dir string, progress io.Writer) error {
	for name, content := range sources() {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			return err
		}
	}
	if err := installPackages(ctx, dir, progress); err != nil {
		return err
	}
	if err := tryToStart(ctx, node, dir); err != nil {
		return err
	}
	if err := writeChecksums(dir); err != nil {
		return err
	}
	return share(dir)
}

func installPackages(ctx context.Context, dir string, progress io.Writer) error {
	npm := exec.CommandContext(ctx, "npm", "ci", "--ignore-scripts", "--omit=dev", "--include=optional", "--no-audit", "--no-fund", "--loglevel=error")
	npm.Dir, npm.Stdout = dir, progress
	err := run(ctx, "npm ci", npm)
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("found no npm on PATH: " + getNode)
	}
	return err
}

// tryToStart boots the runtime, which exits at the end of its input. npm can report success and leave packages out.
func tryToStart(ctx context.Context, node, dir string) error {
	state := filepath.Join(dir, "trial")
	launch := newLaunch(node, dir, filepath.Join(dir, ownComposition), state)
	cmd := exec.CommandContext(ctx, launch.Command, launch.Args...)
	// The runtime never holds the key. A compile cache would not be valid once the folder has been moved.
	cmd.Dir, cmd.Env = dir, slices.Concat(os.Environ(), launch.AddEnv, []string{"DEEPSEEK_API_KEY=", "NODE_DISABLE_COMPILE_CACHE=1"})
	return cmp.Or(run(ctx, "the new runtime does not start", cmd), os.RemoveAll(state))
}

// run runs cmd. If it fails, the error has its stderr.
func run(ctx context.Context, what string, cmd *exec.Cmd) error {
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	if err := cmd.Run(); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%s: %w\n%s", what, err, bytes.TrimSpace(stderr.Bytes())))
	}
	return nil
}

// share lets everyone read all that is in dir, and only its owner write, whatever the umask.
func share(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		_ = os.Chmod(path, mode) // some file systems have no permissions
		return nil
	})
}
