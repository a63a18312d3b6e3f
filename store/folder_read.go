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
	if err := f.importV1(ctx); err != nil {
		return nil, err
	}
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
	return &folderReader{data, file, ctx, id}, nil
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
	io.Reader
	io.Closer
	ctx context.Context
	id  string
}

func (r *folderReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.Reader.Read(p)
	return n, readError(r.id, err)
}

func readError(id string, err error) error {
	if errors.Is(err, logfile.ErrDamaged) {
		return damagedError(id)
	}
	return err
}
