package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxProblems = 10        // bad lines in one report
	maxJobs     = 1_000_000 // jobs are held in memory
)

// Options say how to read a file. The zero value detects the format, and takes each job's "prompt".
type Options struct {
	Format     string           // "text", "jsonl", "json", "csv" or "tsv"; empty to detect it
	Template   *Template        // if set, it makes the prompts
	IDField    string           // in place of "id"; every job must then have it
	DataFields []string         // fields that are only data, although they have a setting's name
	Limit      int              // take only the first jobs; zero for all
	Repeat     int              // attempts at each job; zero to leave the ids as they are
	Dir        string           // what a relative workspace starts from
	Remote     bool             // the workspaces are on other machines
	OnTitle    func(header int) // if set, is told the line of a table's header that comes after other rows
}

// Read reads and checks every job in r. The name helps to detect the format, and is in the errors.
func Read(r io.Reader, name string, opts Options) ([]Job, error) {
	text, err := ReadText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if text = clean(text); !utf8.ValidString(text) {
		line := LineAt(text, int64(strings.IndexByte(strings.ToValidUTF8(text, "\x00"), 0)))
		return nil, fmt.Errorf("%s, line %d: not UTF-8: save the file as UTF-8 (in Excel, as CSV UTF-8)", name, line)
	}

	b := &builder{Options: opts, lines: map[string]int{}, sessions: map[string]Job{}}
	var records iter.Seq[record]
	switch cmp.Or(opts.Format, opts.formatOf(name, text)) {
	case "text":
		if err := opts.checkText(name, text); err != nil && opts.Format == "" {
			return nil, err
		}
		records = textRecords(text)
	case "json", "jsonl", "ndjson":
		records = jsonRecords(text)
	case "csv", "tsv":
		t := opts.findTable(text)
		if records, b.isTable = t.records, true; t.hasTitle && opts.OnTitle != nil {
			opts.OnTitle(t.header.line)
		}
	case "":
		return nil, fmt.Errorf("%s is in a format that cannot be read: convert it to JSON Lines or CSV", name)
	default:
		return nil, fmt.Errorf("--format is %q, not jsonl, json, csv, tsv or text", opts.Format)
	}
	if err := b.addAll(records, name); err != nil {
		return nil, err
	}
	return repeated(b.jobs, opts.Repeat)
}

// addAll makes the jobs of the file name, or returns the problems of its first bad ones.
func (b *builder) addAll(records iter.Seq[record], name string) error {
	var problems []error
	for rec := range records {
		if len(b.jobs) == maxJobs {
			return fmt.Errorf("%s has more than the limit of %d jobs: split it, or add --limit", name, maxJobs)
		}
		if err := b.add(rec); err != nil {
			problems = append(problems, fmt.Errorf("%s, line %d: %w", name, rec.line, err))
		}
		if len(b.jobs) == 0 || len(b.jobs) == b.Limit || len(problems) == maxProblems { // if the first job is bad, most likely all are
			break
		}
	}
	if len(b.jobs)+len(problems) == 0 {
		return fmt.Errorf("%s has no jobs", name)
	}
	return errors.Join(problems...)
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
					return nil, fmt.Errorf("with --repeat, the job on line %d: %w", job.line, err)
				}
			}
			all = append(all, job)
		}
	}
	return all, nil
}

const maxInput = 1 << 30 // bytes; jobs are held in memory

var errTooLarge = errors.New("the input is over the limit of 1 GiB")

// ReadText reads UTF-8, or UTF-16 that starts with a byte order mark.
func ReadText(r io.Reader) (string, error) {
	// It reads in parts, and a file in one, since a buffer that grows takes several times its size.
	step := int64(1 << 20)
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxInput {
			return "", errTooLarge
		} else if err == nil {
			step = max(step, info.Size()+1)
		}
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	var parts []string
	for size, n := int64(0), step; n == step; {
		var part strings.Builder
		part.Grow(int(step))
		var err error
		if n, err = io.Copy(&part, io.LimitReader(r, step)); err != nil {
			return "", err
		}
		if size += n; size > maxInput {
			return "", errTooLarge
		}
		if strings.Contains(part.String(), "\x00") {
			return "", errors.New("the input holds NUL bytes: unpack it, or save it as UTF-8 text, such as CSV or JSON Lines")
		}
		parts = append(parts, part.String())
	}
	return strings.Join(parts, ""), nil
}

var (
	// lineEnds also removes the byte order mark that each of several concatenated files may start with.
	lineEnds   = strings.NewReplacer("\r\n\uFEFF", "\n", "\n\uFEFF", "\n", "\r\n", "\n", "\r", "\n")
	fenceStart = regexp.MustCompile("^\\s*```\\w* *\n")
)

// clean gives text plain line endings, and empties the lines of a Markdown code fence around it.
func clean(text string) string {
	if strings.Contains(text, "\r") || strings.Contains(text, "\uFEFF") { // Replace always makes a copy
		text = lineEnds.Replace(text)
	}
	if body, closed := strings.CutSuffix(strings.TrimRight(text, " \n"), "\n```"); closed {
		if start := fenceStart.FindString(body); start != "" {
			return strings.Repeat("\n", strings.Count(start, "\n")) + body[len(start):]
		}
	}
	return text
}

// LineAt returns the number of the line that holds the byte at offset.
func LineAt(text string, offset int64) int {
	return 1 + strings.Count(text[:min(int(offset), len(text))], "\n")
}
