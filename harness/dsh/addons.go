package dsh

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

//go:embed addons.mjs
var addonsPlugin []byte

const addonsPatch = "- insert: [{id: troupe-addons, name: ./addons.mjs}]\n"

// addonsIn returns the variable that makes dsh keep its native addons in dir. dsh copies each one out of its
// executable before it loads it, unless an equal copy is there. By default they go to the user's ~/.cache.
func addonsIn(dir string) string { return "PKG_NATIVE_CACHE_PATH=" + dir }

// copyAddons starts the dsh in dir once, to copy all its addons there, so that it never has to write
// there again. That also shows that it runs on this system. Its other files go to scratch.
func copyAddons(ctx context.Context, dir, scratch string) error {
	patch := filepath.Join(scratch, "addons.yml")
	if err := os.WriteFile(patch, []byte(addonsPatch), 0o600); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(scratch, "addons.mjs"), addonsPlugin, 0o600); err != nil {
		return err
	}
	for {
		cmd := exec.CommandContext(ctx, native.executable(dir), "--profile", "sdk-minimal", "--patch", patch)
		cmd.Dir = scratch
		cmd.Env = []string{
			addonsIn(dir), "DSH_HOME=" + filepath.Join(scratch, "home"), "TMPDIR=" + scratch, "TEMP=" + scratch,
			"LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"),
			"DEEPSEEK_BASE_URL=http://127.0.0.1:1", // it makes no call
		}
		stdout, err := output(cmd)
		switch {
		case errors.Is(err, syscall.ETXTBSY): // a child that the program forked meanwhile has the new file open until it execs
			time.Sleep(10 * time.Millisecond)
		case err != nil:
			return fmt.Errorf("dsh, which needs %s, does not start: %w", native.needs, err)
		case string(stdout) != "copied":
			return errors.New("dsh exited before it had copied its addons")
		default:
			return nil
		}
	}
}
