package jobs

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxProblems = 10        // bad lines in one report
	maxJobs     = 1_000_000 // jobs are held in memory
)

// Options say how to read a file. The zero value detects the format, and takes each job's "prompt".
type Options struct {
	Format     string    // "text", "jsonl", "json", "csv" or "tsv"; empty to detect it
	Template   *Template // if set, it makes the prompts
	IDField    string    // in place of "id"; every job must then have it
	DataFields []string  // fields that are only data, although they have a setting's name
	Limit      int       // take only the first jobs; zero for all
	Repeat     int       // attempts at each job; zero to leave the ids as they are
	Dir        string    // what a relative workspace starts from
	Remote     bool      // the workspaces are on other machines
	Scripted   bool      // a setup or a check gets the fields
}

// A File is a checked file of jobs.
type File struct {
	Jobs  []Job
	Notes []string // how it was read, where that could surprise
}

// A record is one job's fields, or the reason why they cannot be read.
type record struct {
	line   int
	number int            // the default id
	object jsontext.Value // compact; nil for a bare prompt
	prompt string         // if there is no object
	err    error
}

// A source is a file whose format is known.
type source struct {
	records iter.Seq[record]
	table   *table // nil unless it is one
}

// Read reads and checks every job in r. The name helps to detect the format, and is in the errors.
func Read(r io.Reader, name string, opts Options) (*File, error) {
	text, err := ReadText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if strings.Contains(text, "\r") || strings.Contains(text, "\uFEFF") { // Replace always makes a copy
		text = lineEnds.Replace(text)
	}
	text = withoutFence(text)
	if !utf8.ValidString(text) {
		return nil, fmt.Errorf("%s, line %d: not UTF-8: save the file as UTF-8 (in Excel, as CSV UTF-8)", name, firstInvalidLine(text))
	}
	from, err := opts.open(name, text)
	if err != nil {
		return nil, err
	}

	b := newBuilder(opts, from.table != nil)
	var problems []error
	for rec := range from.records {
		if opts.Limit > 0 && len(b.jobs) == opts.Limit {
			break
		}
		if len(b.jobs) == maxJobs {
			return nil, fmt.Errorf("%s has more than the limit of %d jobs: split it, or add --limit", name, maxJobs)
		}
		if rec.err == nil {
			rec.err = b.add(rec)
		}
		if rec.err == nil {
			continue
		}
		if len(problems) == maxProblems {
			problems = append(problems, errors.New("more lines are bad"))
			break
		}
		problems = append(problems, fmt.Errorf("%s, line %d: %w", name, rec.line, rec.err))
		if len(b.jobs) == 0 && errors.As(rec.err, new(missingError)) {
			break // most likely every job lacks it
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	if len(b.jobs) == 0 {
		return nil, fmt.Errorf("%s has no jobs", name)
	}
	file := &File{Notes: b.notes()}
	if from.table != nil && from.table.hasTitle {
		file.Notes = append(file.Notes, fmt.Sprintf("the header is line %d of %s, and the lines above it are skipped", from.table.line, name))
	}
	if file.Jobs, err = repeated(b.jobs, opts.Repeat); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return file, nil
}

// repeated returns n rounds of jobs, so that a batch that stops early has tried each job about equally often.
func repeated(jobs []Job, n int) ([]Job, error) {
	if n == 0 {
		return jobs, nil
	}
	if n > maxJobs/len(jobs) {
		return nil, fmt.Errorf("--repeat %d gives more than the limit of %d jobs", n, maxJobs)
	}
	all := make([]Job, 0, n*len(jobs))
	for round := 1; round <= n; round++ {
		suffix := "#" + strconv.Itoa(round)
		for _, job := range jobs {
			job.ID, job.Repeat = TextID(job.ID.text+suffix), round
			if job.Session != "" {
				job.Session += suffix
				if err := job.Check(); err != nil {
					return nil, fmt.Errorf("line %d, with --repeat: %w", job.line, err)
				}
			}
			all = append(all, job)
		}
	}
	return all, nil
}
