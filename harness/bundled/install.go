package bundled

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/userdir"
)

const unfinished = "unfinished-"

// install returns the folder of this release's runtime. If that is intact, it writes nothing.
func install(ctx context.Context, node string, opts Options) (string, error) {
	cache, err := userdir.Cache(opts.CacheDir)
	if err != nil {
		return "", fmt.Errorf("cache folder: %w", err)
	}
	dir := filepath.Join(cache, "runtime-"+fingerprint())
	damage := verify(dir)
	if damage == nil {
		return dir, nil
	}
	problem := "this release's runtime is not installed in " + cache
	if exists(dir) {
		problem = fmt.Sprintf("the installed runtime is damaged (%v)", damage)
	}
	if err := replace(ctx, node, dir, cmp.Or(opts.Progress, io.Discard)); err != nil {
		return "", cmp.Or(ctx.Err(), fmt.Errorf("%s, and installing it failed: %w\n"+
			"Run this release's 'troupe install', or bundled.Install, with npm, a network and the right to write to that cache folder; for an image, as it is built",
			problem, err))
	}
	return dir, nil
}

// replace builds a runtime beside dir, and then moves it there.
func replace(ctx context.Context, node, dir string, progress io.Writer) error {
	cache := filepath.Dir(dir)
	if err := makeShared(cache); err != nil {
		return err
	}
	holder, err := claim.NewHolder(cache)
	if err != nil {
		return err
	}
	defer holder.Close()
	if err := lockInstall(ctx, holder, progress); err != nil {
		return err
	}
	if damage := verify(dir); damage == nil {
		return nil // another program was first
	} else if exists(dir) {
		_, _ = fmt.Fprintf(progress, "The installed runtime is damaged: %v\n", damage)
	}

	removeUnfinished(cache)
	stage, err := os.MkdirTemp(cache, unfinished)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(stage) }()
	_, _ = fmt.Fprintf(progress, "Installing the DeepSeek Harness runtime in %s\n", dir)
	if err := build(ctx, node, stage, progress); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(stage, dir)
}

// makeShared is like [os.MkdirAll], but everyone can read the new folders, whatever the umask.
func makeShared(dir string) error {
	if exists(dir) || filepath.Dir(dir) == dir {
		return nil
	}
	if err := makeShared(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil { // unlike Mkdir, it allows that another program was first
		return err
	}
	_ = os.Chmod(dir, 0o755) // some file systems have no permissions
	return nil
}

// lockInstall waits until no other program is installing, and takes the lock.
func lockInstall(ctx context.Context, holder *claim.Holder, progress io.Writer) error {
	for first := true; ; first = false {
		if err := holder.Claim("install"); !errors.Is(err, claim.ErrHeld) {
			return err
		}
		if first {
			_, _ = fmt.Fprintln(progress, "Waiting for another program that is installing the runtime")
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// removeUnfinished removes what killed programs left. On failure, the next install tries again.
func removeUnfinished(cache string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), unfinished) {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name()))
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
