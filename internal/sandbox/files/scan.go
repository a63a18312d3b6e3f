package files

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"os"
)

// maxRead bounds the time that one call takes: a read counts all of a file's lines.
const maxRead = 4 << 30

// A scanner reads a file until a context ends or a limit is passed, and computes its version.
type scanner struct {
	ctx         context.Context
	file        *os.File
	size, limit int64
	hash        maphash.Hash
}

// scan passes the content of file, which claims to have size bytes, to use. use must read all of it.
func scan(ctx context.Context, file *os.File, size, limit int64, use func(io.Reader) error) (version, error) {
	if size > limit {
		return 0, tooLarge(limit)
	}
	// Some of the kernel's files look regular, but wait for data.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	s := &scanner{ctx: ctx, file: file, limit: limit}
	s.hash.SetSeed(seed)
	err := use(s)
	return version(s.hash.Sum64()), err
}

func (s *scanner) Read(p []byte) (int, error) {
	n, err := s.file.Read(p)
	s.size += int64(n)
	switch {
	case s.ctx.Err() != nil:
		return 0, s.ctx.Err()
	case s.size > s.limit:
		return 0, tooLarge(s.limit)
	}
	_, _ = s.hash.Write(p[:n])
	return n, err
}

func tooLarge(limit int64) error {
	return fmt.Errorf("this tool handles files of up to %d MiB; use a command", limit>>20)
}
