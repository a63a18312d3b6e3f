package batch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/go-json-experiment/json"

	"github.com/troupe/troupe/internal/flock"
)

// Results is a file of rows, which only grows. One batch at a time can have it open.
type Results struct {
	file      *os.File
	regular   bool              // false for a pipe or a device
	succeeded map[string]string // the job's hash, for each id whose last row is a success
}

// OpenResults opens or creates the file at path. Unless resume is set, it must be empty.
func OpenResults(path string, resume bool) (*Results, error) {
	r := &Results{regular: true, succeeded: map[string]string{}}
	mode := os.O_RDWR | os.O_CREATE
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		if r.regular, mode = false, os.O_WRONLY; resume {
			return nil, fmt.Errorf("cannot resume from %s: it is not a regular file", path)
		}
	}
	var err error
	if r.file, err = os.OpenFile(path, mode, 0o666); err != nil {
		return nil, err
	}
	if r.regular {
		if err := r.load(resume); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", path, err), r.file.Close())
		}
	}
	return r, nil
}

// load reads the rows so far, and prepares the file for appending.
func (r *Results) load(resume bool) error {
	if errors.Is(flock.Try(r.file, flock.Exclusive), flock.ErrLocked) {
		return errors.New("another batch is writing to it")
	}
	lines := bufio.NewReader(r.file)
	if _, err := lines.Peek(1); err == nil && !resume {
		return errors.New("it is not empty: add --resume to go on with it, or choose another file")
	}
	for number, offset := 1, int64(0); ; number++ {
		line, err := lines.ReadBytes('\n')
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return err
		}
		switch err := r.readRow(line); {
		case last && errors.Is(err, io.ErrUnexpectedEOF) && startsLikeRow(line):
			_, err := r.file.Seek(offset, io.SeekStart) // the batch was killed while writing this row
			return errors.Join(err, r.file.Truncate(offset))
		case err != nil:
			return fmt.Errorf("line %d is not a result of a batch, so the file is left as it is", number)
		case last && len(line) > 0:
			_, err := r.file.WriteString("\n")
			return err
		case last:
			return nil
		}
		offset += int64(len(line))
	}
}

func startsLikeRow(line []byte) bool {
	start := []byte(`{"id":`)
	return bytes.HasPrefix(line, start) || bytes.HasPrefix(start, line)
}

func (r *Results) readRow(line []byte) error {
	if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); len(line) == 0 {
		return nil
	}
	var row Row
	if err := json.Unmarshal(line, &row); err != nil {
		return err
	}
	if row.ID.text == "" || row.JobHash == "" {
		return errors.New("not a row")
	}
	if delete(r.succeeded, row.ID.text); row.Error == "" {
		r.succeeded[row.ID.text] = row.JobHash
	}
	return nil
}

// Succeeded reports whether job, with the same prompt and session, had succeeded when the file was opened.
func (r *Results) Succeeded(job Job) bool {
	hash, ok := r.succeeded[job.ID.text]
	return ok && hash == job.hash()
}

// Append adds row in one write, so that only the last row can be incomplete after a kill.
func (r *Results) Append(row Row) error {
	_, err := r.file.Write(JSONLine(row))
	return err
}

// Close syncs the rows to disk, then unlocks and closes the file.
func (r *Results) Close() error {
	if !r.regular {
		return r.file.Close()
	}
	err := r.file.Sync()
	flock.Unlock(r.file)
	return errors.Join(err, r.file.Close())
}
