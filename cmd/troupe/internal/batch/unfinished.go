package batch

import (
	"io"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// Files are the transcripts and patches of a results file.
type Files interface {
	Files() ([]string, error)
	Open(path string) (io.ReadCloser, error)
}

// An Unfinished job has a transcript but no row for it: it is running, or its batch was killed.
type Unfinished struct {
	ID         jobs.ID
	Transcript string
	Spent      Spending
	Latest     bool // it has no row from a later start

	started time.Time
}

// Unfinished reads the transcripts that no row names, and returns their jobs in the order of their starts.
func (h *History) Unfinished(files Files) (unfinished []Unfinished, err error) {
	paths, err := files.Files()
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		if h.transcripts[path] || !strings.HasSuffix(path, transcriptExtension) {
			continue
		}
		job, err := readUnfinished(files, path)
		if err != nil {
			return nil, err
		}
		if last := h.last[job.ID.String()]; !job.started.IsZero() {
			job.Latest = last == nil || last.StartedAt.Before(job.started)
			unfinished = append(unfinished, job)
		}
	}
	slices.SortFunc(unfinished, func(a, b Unfinished) int { return a.started.Compare(b.started) })
	return unfinished, nil
}

// readUnfinished returns no start for a job that was withdrawn before its prompt was sent.
func readUnfinished(files Files, path string) (Unfinished, error) {
	job := Unfinished{Transcript: path}
	var attempt Spending // so far, of one that has no end
	err := ReadTranscript(files, path, func(e Entry) error {
		switch spent := spending(e.Usage, e.Cost); {
		case e.Type == EntryWithdrawn:
			job.started = time.Time{}
		case e.Type == EntryPrompt && e.Attempt == 1:
			job.ID, job.started = e.ID, e.Time
		case e.Type == EntryEnd:
			job.Spent, attempt = job.Spent.Plus(spent), Spending{}
		default:
			attempt = attempt.Plus(spent)
		}
		return nil
	})
	job.Spent = job.Spent.Plus(attempt)
	return job, err
}
