package dsh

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

	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/userdir"
)

const (
	lockFile      = "dsh.lock"
	scratchPrefix = "dsh-unfinished-"
)

// Install installs dsh in opts.CacheDir, or repairs it, and returns its folder. If that is intact, it writes nothing.
// Use it to prepare an image: [Launch] then works for any user, without pip, a network or the right
// to write there. It uses only the options CacheDir, Wheel and Progress.
func Install(ctx context.Context, opts Options) (dir string, err error) {
	if native.tag == "" {
		return "", fmt.Errorf("%w: dsh is published for Linux and macOS on amd64 and arm64, and Windows on amd64, but not for %s: use the bundled runtime",
			errors.ErrUnsupported, platform)
	}
	cache, err := userdir.Cache(opts.CacheDir)
	if err != nil {
		return "", fmt.Errorf("cache folder: %w", err)
	}
	dir = filepath.Join(cache, "dsh-"+Version+"-"+native.tag)
	damage := verify(dir)
	if damage == nil {
		return dir, nil
	}
	problem := fmt.Sprintf("dsh %s is not installed in %s", Version, cache)
	if exists(dir) {
		problem = fmt.Sprintf("the installed dsh is damaged (%v)", damage)
	}
	switch err := replace(ctx, dir, opts.Wheel, cmp.Or(opts.Progress, io.Discard)); {
	case err == nil:
		return dir, nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	default:
		return "", fmt.Errorf("%s, and installing it failed: %w", problem, err)
	}
}

// replace builds an installation beside dir, and then moves it there.
func replace(ctx context.Context, dir, wheelPath string, progress io.Writer) error {
	cache := filepath.Dir(dir)
	unlock, err := lock(ctx, cache, progress)
	if err != nil {
		return fmt.Errorf("%w; install it as a user who can write to that folder (for an image, as it is built), or choose another cache folder", err)
	}
	defer unlock()
	if damage := verify(dir); damage == nil {
		return nil // another program was first
	} else if exists(dir) {
		_, _ = fmt.Fprintf(progress, "The installed dsh is damaged: %v\n", damage)
	}

	removeScratch(cache)
	defer removeScratch(cache)
	scratch, err := os.MkdirTemp(cache, scratchPrefix)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(progress, "Installing dsh %s in %s\n", Version, dir)
	built := filepath.Join(scratch, "dsh")
	if err := build(ctx, built, wheelPath, scratch); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.Rename(built, dir)
}

// build makes a whole installation in dir. It downloads the wheel if wheelPath is empty.
func build(ctx context.Context, dir, wheelPath, scratch string) (err error) {
	if wheelPath == "" {
		if wheelPath, err = native.download(ctx, scratch); err != nil {
			return err
		}
	}
	if err := native.unpack(wheelPath, dir); err != nil {
		return err
	}
	if err := copyAddons(ctx, dir, scratch); err != nil {
		return err
	}
	return seal(dir)
}

// lock waits until no other program is installing dsh in cache, and keeps others from it until unlock is called.
func lock(ctx context.Context, cache string, progress io.Writer) (unlock func(), err error) {
	if err := makeShared(cache); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(cache, lockFile), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	if err = flock.Try(file, flock.Exclusive); errors.Is(err, flock.ErrLocked) {
		_, _ = fmt.Fprintln(progress, "Waiting for another program that is installing dsh")
	}
	for errors.Is(err, flock.ErrLocked) {
		select {
		case <-time.After(100 * time.Millisecond):
			err = flock.Try(file, flock.Exclusive)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return func() {
		flock.Unlock(file)
		_ = file.Close()
	}, nil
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
	share(dir, true)
	return nil
}

// removeScratch removes the scratch folders in cache, with those that killed programs left. On failure, the next install tries again.
func removeScratch(cache string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), scratchPrefix) {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name()))
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
