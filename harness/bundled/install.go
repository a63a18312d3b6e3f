package bundled

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupe/troupe/internal/claim"
)

//go:embed runtime/package.json runtime/package-lock.json runtime/.npmrc runtime/cordis.yml
//go:embed runtime/main.js runtime/plugin.js runtime/sessions.js runtime/oneshots.js
//go:embed runtime/transport.js runtime/model.js runtime/context.js runtime/logs.js
var embedded embed.FS

const unfinished = "unfinished-"

// install returns the folder of this release's runtime. It installs the runtime if needed. The folder's
// name is a hash of its content, and it is created by a rename, so if it exists it is complete.
func install(ctx context.Context, cache string, progress io.Writer) (string, error) {
	if cache == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		cache = filepath.Join(base, "troupe")
	}
	cache, err := filepath.Abs(cache)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "runtime-"+fingerprint())
	if exists(dir) {
		return dir, nil
	}

	holder, err := claim.NewHolder(cache)
	if err != nil {
		return "", err
	}
	defer holder.Close()
	if err := lockInstall(ctx, holder, progress); err != nil || exists(dir) {
		return dir, err
	}

	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), unfinished) {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name())) // left by a killed program; on failure, the next install tries again
		}
	}
	stage, err := os.MkdirTemp(cache, unfinished)
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(stage) }()

	_, _ = fmt.Fprintf(progress, "Installing the DeepSeek Harness runtime in %s\n", dir)
	if err := unpack(ctx, stage, progress); err != nil {
		return "", err
	}
	return dir, os.Rename(stage, dir)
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

func unpack(ctx context.Context, dir string, progress io.Writer) error {
	files, err := fs.Sub(embedded, "runtime")
	if err == nil {
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		return err
	}
	var output bytes.Buffer
	npm := exec.CommandContext(ctx, "npm", "ci", "--ignore-scripts", "--omit=dev", "--include=optional", "--no-audit", "--no-fund", "--loglevel=error")
	npm.Dir, npm.Stdout, npm.Stderr, npm.WaitDelay = dir, progress, &output, time.Second
	switch err := npm.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("found no npm on PATH: " + getNode)
	case err != nil:
		return cmp.Or(ctx.Err(), fmt.Errorf("npm ci: %w\n%s", err, bytes.TrimSpace(output.Bytes())))
	}
	return nil
}

func fingerprint() string {
	hash := sha256.New()
	entries, _ := embedded.ReadDir("runtime") // reading embedded files cannot fail
	for _, entry := range entries {
		content, _ := embedded.ReadFile("runtime/" + entry.Name())
		_, _ = fmt.Fprintf(hash, "%s %d %s", entry.Name(), len(content), content)
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

// copyComposition puts a user's composition beside node_modules, where its
// plugins resolve and no tool can change it.
func copyComposition(path, dir string) (string, error) {
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), content)
	}
	if err != nil {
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

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
