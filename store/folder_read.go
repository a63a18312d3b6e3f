package store

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/logfile"
)

// Read implements [Store].
func (f *Folder) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	return f.ReadFrom(ctx, id, 0)
}

// ReadFrom serves the function [ReadFrom].
func (f *Folder) ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	log, err := f.openLog(id, offset)
	if errors.Is(err, ErrNotFound) {
		// An import may be removing the old files, but it will have written the new one first.
		old, oldErr := f.openV1(id, offset)
		if log, err = f.openLog(id, offset); errors.Is(err, ErrNotFound) {
			log, err = old, oldErr
		} else if oldErr == nil {
			_ = old.Close()
		}
	}
	if err != nil {
		return nil, err
	}
	return &folderReader{log, ctx, id}, nil
}

func (f *Folder) openLog(id string, offset int64) (io.ReadCloser, error) {
	file, log, err := load(id, f.path(id))
	if err != nil {
		return nil, err
	} else if log.Bytes == 0 {
		_ = file.Close()
		return nil, ErrNotFound
	}
	data, err := log.Reader(offset)
	if err != nil {
		_ = file.Close()
		return nil, readError(id, err)
	}
	return struct {
		io.Reader
		io.Closer
	}{data, file}, nil
}

func (f *Folder) openV1(id string, offset int64) (io.ReadCloser, error) {
	switch old, err := f.v1.Find(id); {
	case err != nil:
		return nil, err
	case old == nil:
		return nil, ErrNotFound
	case old.Damaged:
		return nil, damagedError(id)
	default:
		log, err := old.Open()
		if err != nil {
			return nil, err
		}
		return skip(log, offset)
	}
}

// load opens a conversation's file for reading.
func load(id, path string) (*os.File, *logfile.Log, error) {
	file, err := disk.Open(path, os.O_RDONLY)
	if disk.Missing(err) {
		return nil, nil, ErrNotFound
	} else if err != nil {
		return nil, nil, err
	}
	log, err := logfile.Load(file)
	if err != nil {
		_ = file.Close()
		return nil, nil, readError(id, err)
	}
	return file, log, nil
}

type folderReader struct {
	io.ReadCloser
	ctx context.Context
	id  string
}

func (r *folderReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.ReadCloser.Read(p)
	return n, readError(r.id, err)
}

func readError(id string, err error) error {
	if errors.Is(err, logfile.ErrDamaged) {
		return damagedError(id)
	}
	return err
}
