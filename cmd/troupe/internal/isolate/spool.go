package isolate

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/disk"
)

// The modes that git gives a file.
const (
	plainMode      = 0o100644
	executableMode = 0o100755
	symlinkMode    = 0o120000
)

// A version is a file's mode and content. The zero value means that there is no such file.
type version struct {
	mode         int
	sum          [sha256.Size]byte
	spool        *os.File
	offset, size int64
}

func (v version) exists() bool            { return v.mode != 0 }
func (v version) regular() bool           { return v.exists() && v.mode != symlinkMode }
func (v version) same(other version) bool { return v.mode == other.mode && v.sum == other.sum }
func (v version) open() io.Reader         { return io.NewSectionReader(v.spool, v.offset, v.size) }

// A snapshot holds versions by their paths, which have slashes.
type snapshot map[string]version

// A spool is one file that holds the content of all of a copy's versions. It is several times quicker than git's objects.
type spool struct {
	file   *os.File
	size   int64
	buffer [64 << 10]byte
}

func (s *spool) add(mode int, content io.Reader) (version, error) {
	hash := sha256.New()
	size, err := io.CopyBuffer(io.MultiWriter(hash, s.file), content, s.buffer[:])
	v := version{mode: mode, sum: [sha256.Size]byte(hash.Sum(nil)), spool: s.file, offset: s.size, size: size}
	s.size += size
	return v, err
}

// read returns the version of a file or symlink in root. It adds nothing if the content is that of known.
// It reads every byte, because an agent can set a file's time.
func (s *spool) read(root *os.Root, name string, info fs.FileInfo, known version) (version, error) {
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := root.Readlink(name)
		if err != nil {
			return version{}, err
		}
		return s.add(symlinkMode, strings.NewReader(filepath.ToSlash(target)))
	}
	mode := plainMode
	if info.Mode()&0o100 != 0 {
		mode = executableMode
	}
	file, err := openEntry(root, name, info)
	if err != nil {
		return version{}, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	if known.exists() && known.size == info.Size() {
		hash := sha256.New()
		_, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, known.size), s.buffer[:])
		if known.mode = mode; err != nil || known.sum == [sha256.Size]byte(hash.Sum(nil)) {
			return known, err
		}
	}
	return s.add(mode, io.NewSectionReader(file, 0, info.Size()))
}

// write makes the file name in root hold v, or removes it.
func (v version) write(root *os.Root, name string) error {
	if _, err := root.Lstat(name); err == nil {
		if err := root.RemoveAll(name); err != nil {
			return err
		}
	}
	if !v.exists() {
		return nil
	}
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	if v.mode == symlinkMode {
		target, err := io.ReadAll(v.open())
		if err != nil {
			return err
		}
		return root.Symlink(string(target), name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(v.mode).Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, v.open())
	return errors.Join(err, file.Close())
}

// openEntry opens the file or folder that info describes, even if an agent has taken away the right to read it.
func openEntry(root *os.Root, name string, info fs.FileInfo) (*os.File, error) {
	const readOnly = os.O_RDONLY | syscall.O_NONBLOCK // a file may have just become a FIFO
	if info.IsDir() && info.Mode()&0o500 != 0o500 {
		_ = root.Chmod(name, info.Mode()|0o500)
	}
	file, err := root.OpenFile(name, readOnly, 0)
	if errors.Is(err, fs.ErrPermission) && root.Chmod(name, info.Mode()|0o400) == nil {
		file, err = root.OpenFile(name, readOnly, 0)
	}
	if err != nil {
		return nil, err
	}
	if now, err := file.Stat(); err != nil || now.Mode().Type() != info.Mode().Type() {
		_ = file.Close()
		return nil, fmt.Errorf("%q is being changed", name)
	}
	return file, nil
}

// readIn returns the content of a regular file, such as an index, or "". It follows no link out of dir.
func readIn(dir, name string) string { return string(disk.ReadRegular(disk.In(dir), name, 256<<20)) }
