package dsh

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"
)

const requirement = "deepseek-harness-runtime-bin==" + Version

// A wheel is the published build of dsh for one platform.
type wheel struct {
	tag    string // pip's name for the platform
	suffix string // ends the executable's name
	needs  string // what the executable needs of the system
	sha256 string
}

const (
	linuxNeeds = "glibc 2.28 or newer, libstdc++, and a cache folder whose programs may be run"
	macNeeds   = "macOS 14 or newer"
)

var wheels = map[string]wheel{
	"linux/amd64":   {"manylinux_2_28_x86_64", "linux-x64", linuxNeeds, "0a0a4eb85a22cd9339972e6a5ced77a27ec791353a5b220e3e10b8cdbbdeca39"},
	"linux/arm64":   {"manylinux_2_28_aarch64", "linux-arm64", linuxNeeds, "71ed869e3e9a0e3ea398521730889d2d7e154767834165f1553755818e3f2a78"},
	"darwin/amd64":  {"macosx_14_0_x86_64", "macos-x64", macNeeds, "80614eee24916ce97d692baf8aed3ba146ed00fc2155d266cb0ede98d9354139"},
	"darwin/arm64":  {"macosx_14_0_arm64", "macos-arm64", macNeeds, "96a173abd14141d5328a78791b69729cbfe22fa3e9daf1dc2600d0daa4d6bb28"},
	"windows/amd64": {"win_amd64", "win-x64.exe", "Windows 10 or newer", "d38c18f5117859feedaaa791a0eea37b8644bc187118e7e6f3afa231a5381cb7"},
}

const platform = runtime.GOOS + "/" + runtime.GOARCH

// native is this platform's wheel, or the zero value if none is published.
var native = wheels[platform]

func (w wheel) filename() string {
	return "deepseek_harness_runtime_bin-" + Version + "-py3-none-" + w.tag + ".whl"
}

// executable returns where dsh is, once the wheel has been unpacked in dir.
func (w wheel) executable(dir string) string {
	return filepath.Join(dir, "deepseek_harness_runtime", "runtime", "deepseek-harness-sdk-runtime-"+w.suffix)
}

// download gets the wheel into dir, and returns its path. It uses pip, which knows the user's index and proxy.
func (w wheel) download(ctx context.Context, dir string) (string, error) {
	pip := findPip(ctx, dir)
	if pip == nil {
		return "", fmt.Errorf("found no pip on PATH: install Python with pip, or get %s elsewhere (pip download --no-deps --platform %s %s) and give it as the wheel",
			w.filename(), w.tag, requirement)
	}
	// The wheel asks for Python 3.10, but none of its Python is run, so an older one's pip will do.
	cmd := exec.CommandContext(ctx, pip[0], slices.Concat(pip[1:], []string{
		"download", "--quiet", "--no-input", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:",
		"--platform", w.tag, "--python-version", "3.10", "--dest", dir, requirement,
	})...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TMPDIR="+dir) // so that a pip that is killed leaves nothing elsewhere
	if _, err := output(cmd); err != nil {
		return "", fmt.Errorf("pip download %s: %w", requirement, err)
	}
	return filepath.Join(dir, w.filename()), nil
}

// findPip returns the first command for pip that works, or nil.
func findPip(ctx context.Context, emptyDir string) []string {
	for _, pip := range [][]string{{"pip"}, {"pip3"}, {"python3", "-m", "pip"}, {"py", "-m", "pip"}} {
		cmd := exec.CommandContext(ctx, pip[0], append(pip[1:], "--version")...)
		cmd.Dir = emptyDir // python -m would prefer a pip.py in the current folder
		if cmd.Run() == nil {
			return pip
		}
	}
	return nil
}

// unpack checks that the file at path is this wheel, and unpacks it in dir.
func (w wheel) unpack(path, dir string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it was only read
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != w.sha256 {
		return fmt.Errorf("%s is not the published %s: its SHA-256 is %s, not %s", path, w.filename(), got, w.sha256)
	}
	archive, err := zip.NewReader(file, size)
	if err != nil {
		return err
	}
	return os.CopyFS(dir, archive)
}

// output runs cmd and returns its stdout. If it fails, the error has its stderr.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	stdout, err := cmd.Output()
	if err != nil && stderr.Len() > 0 {
		err = fmt.Errorf("%w\n%s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, err
}
