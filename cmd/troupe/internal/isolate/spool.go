package isolate

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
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
	offset, size int64 // in the spool
}

func (v version) exists() bool            { return v.mode != 0 }
func (v version) regular() bool           { return v.exists() && v.mode != symlinkMode }
func (v version) same(other version) bool { return v.mode == other.mode && v.sum == other.sum }

// A snapshot holds versions by their paths, which have slashes.
type snapshot map[string]version

// A spool is one file that holds the content of all of a copy's versions.
type spool struct {
	file   *os.File
	size   int64
	buffer [64 << 10]byte
}

func (s *spool) open(v version) io.Reader { return io.NewSectionReader(s.file, v.offset, v.size) }

func (s *spool) add(mode int, content io.Reader) (version, error) {
	hash := sha256.New()
	size, err := io.CopyBuffer(io.MultiWriter(hash, io.NewOffsetWriter(s.file, s.size)), content, s.buffer[:])
	v := version{mode: mode, sum: [sha256.Size]byte(hash.Sum(nil)), offset: s.size, size: size}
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
		if _, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, known.size), s.buffer[:]); err != nil {
			return version{}, err
		}
		if known.mode = mode; known.sum == [sha256.Size]byte(hash.Sum(nil)) {
			return known, nil
		}
	}
	return s.add(mode, io.NewSectionReader(file, 0, info.Size()))
}

var errChanging = errors.New("it is being changed")

// openEntry opens the file or folder that info describes, even if an agent has taken away the right to read it.
func openEntry(root *os.Root, name string, info fs.FileInfo) (*os.File, error) {
	if info.IsDir() && info.Mode()&0o500 != 0o500 {
		_ = root.Chmod(name, info.Mode()|0o500)
	}
	const flag = os.O_RDONLY | syscall.O_NONBLOCK // it may have just become a FIFO
	file, err := root.OpenFile(name, flag, 0)
	if errors.Is(err, fs.ErrPermission) && root.Chmod(name, info.Mode()|0o400) == nil {
		file, err = root.OpenFile(name, flag, 0)
	}
	if err != nil {
		return nil, err
	}
	if now, err := file.Stat(); err != nil || now.Mode().Type() != info.Mode().Type() {
		_ = file.Close()
		return nil, &fs.PathError{Op: "read", Path: name, Err: errChanging}
	}
	return file, nil
}

// write makes the file name in root hold v, or removes it.
func (s *spool) write(root *os.Root, name string, v version) error {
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
		target, err := io.ReadAll(s.open(v))
		if err != nil {
			return err
		}
		return root.Symlink(string(target), name)
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fs.FileMode(v.mode).Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(file, s.open(v))
	return errors.Join(err, file.Close())
}
