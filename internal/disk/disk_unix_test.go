//go:build unix

package disk_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/must"
)

func TestOnlyARegularFileWithinTheFolderOpens(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must.OK(t, os.WriteFile(filepath.Join(dir, "file"), []byte("content"), 0o600))
	must.OK(t, os.WriteFile(filepath.Join(outside, "file"), nil, 0o600))
	must.OK(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	must.OK(t, os.Symlink("file", filepath.Join(dir, "link")))
	must.OK(t, os.Symlink(outside, filepath.Join(dir, "out")))

	must.OK(t, must.Get(disk.OpenIn(dir, "file")).Close())
	for _, name := range []string{"fifo", "link", "out/file", "."} {
		_, err := disk.OpenIn(dir, name)
		must.True(t, err != nil, "%s is refused", name)
	}
	_, err := disk.OpenIn(filepath.Join(dir, "fifo"), "file")
	must.True(t, disk.Missing(err), "a FIFO in place of the folder gives %v", err)
	must.Equal(t, string(disk.ReadRegular(os.OpenFile, filepath.Join(dir, "link"), 4)), "cont")
	must.True(t, disk.ReadRegular(os.OpenFile, filepath.Join(dir, "fifo"), 4) == nil, "a FIFO has no content")
}

func TestCreateAndCopyReplaceNothing(t *testing.T) {
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	must.OK(t, disk.Create(first, []byte("one")))
	must.Is(t, disk.Create(first, []byte("two")), fs.ErrExist)
	must.OK(t, disk.Copy(os.OpenFile, first, os.OpenFile, second))
	must.OK(t, disk.Replace(first, []byte("three")))
	must.Is(t, disk.Copy(os.OpenFile, first, os.OpenFile, second), fs.ErrExist)
	must.Equal(t, string(must.Get(os.ReadFile(first))), "three")
	must.Equal(t, string(must.Get(os.ReadFile(second))), "one")
	must.Equal(t, len(must.Get(os.ReadDir(dir))), 2)
}
