package files

import (
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxRead bounds the time that one call takes: a read counts all of a file's lines.
const maxRead = 4 << 30

// maxChunk is the most that is read at once. It fits the processor's cache, and little of a binary file is read.
const maxChunk = 64 << 10

// scan is like stream, and returns the file's version. use must read all of it.
func scan(ctx context.Context, file *os.File, size, limit int64, use func(io.Reader) error) (version, error) {
	var hash maphash.Hash
	hash.SetSeed(seed)
	err := stream(ctx, file, size, limit, func(r io.Reader) error { return use(io.TeeReader(r, &hash)) })
	return version(hash.Sum64()), err
}

// stream passes the content of file, which claims to have size bytes, to use.
func stream(ctx context.Context, file *os.File, size, limit int64, use func(io.Reader) error) error {
	if size > limit {
		return tooLarge(limit)
	}
	// Some of the kernel's files look regular, but wait for data.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	return use(&limitedFile{ctx: ctx, file: file, claimed: size, limit: limit})
}

// A limitedFile reads a file until a context ends or a limit is passed.
type limitedFile struct {
	ctx                  context.Context
	file                 *os.File
	size, claimed, limit int64
	ended                bool // spares a small file two of its three reads
}

func (l *limitedFile) Read(p []byte) (int, error) {
	if l.ended {
		return 0, io.EOF
	}
	p = p[:min(len(p), maxChunk)]
	n, err := l.file.Read(p)
	l.size += int64(n)
	l.ended = n < len(p) && l.size == l.claimed
	switch {
	case l.ctx.Err() != nil:
		return 0, l.ctx.Err()
	case l.size > l.limit:
		return 0, tooLarge(l.limit)
	}
	return n, err
}

// decoded drops a byte order mark, and converts the UTF-16 that one announces to UTF-8.
func decoded(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

func tooLarge(limit int64) error {
	return fmt.Errorf("this tool handles files of up to %d MiB; use a command", limit>>20)
}
