package gitguard_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/gitguard"
)

func TestPlantedFileIsNotRecordedAsTheUsers(t *testing.T) {
	for _, name := range []string{"config", "config.worktree", "commondir", "hooks/pre-commit", "hooks/d/a"} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(disk.Resolve(t.TempDir()), "work")
			if err := exec.CommandContext(t.Context(), "git", "init", "-q", dir).Run(); err != nil {
				t.Skip("needs git:", err)
			}
			path := filepath.Join(dir, ".git", name)
			first := gitguard.Open(filepath.Dir(dir), func(string) bool { return false })
			must.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must.OK(t, os.WriteFile(path, []byte("[core]\npager = planted\n"), 0o600))

			// The first run ends while the second Guard is still searching.
			end := sync.OnceFunc(func() { first.RestoreAll(); first.Close() })
			second := gitguard.Open(dir, func(path string) bool {
				if filepath.Base(path) == "refs" {
					end()
				}
				return false
			})
			defer second.Close()
			must.OK(t, os.WriteFile(path, []byte("[core]\npager = other\n"), 0o600))
			second.RestoreAll()
			content, _ := os.ReadFile(path)
			must.NotContain(t, string(content), "pager")
		})
	}
}
