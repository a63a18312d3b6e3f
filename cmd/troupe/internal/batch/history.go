package batch

import (
	"errors"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// A History is what the rows of a results file say. The zero value has no rows.
type History struct {
	Spent Spending // by all rows, also those that a later one replaces
	// Whole, if set, says which jobs' rows keep their long texts. The others drop them, to save memory.
	Whole func(id string) bool

	last        map[string]*Row // by id
	rows        map[string]int  // how many each id has
	transcripts map[string]bool // that the rows name
}

// ParseRow reads one line of the results.
func ParseRow(line []byte) (row Row, err error) {
	if err = json.Unmarshal(line, &row, lenient); err == nil && (row.ID.String() == "" || row.JobHash == "") {
		err = errors.New("not a row")
	}
	return row, err
}

// Add makes row the one that counts for its id.
func (h *History) Add(row Row) {
	if h.last == nil {
		h.last, h.rows, h.transcripts = map[string]*Row{}, map[string]int{}, map[string]bool{}
	}
	id := row.ID.String()
	if h.Whole == nil || !h.Whole(id) {
		row.Response, row.Value, row.Input, row.Setup = "", nil, nil, nil
		if row.Check != nil {
			row.Check = &isolate.Result{Passed: row.Check.Passed, Score: row.Check.Score}
		}
	}
	if from := row.MovedFrom.String(); from == "" {
		h.rows[id]++
		h.Spent = h.Spent.Plus(row.Spending())
	} else if old := h.last[from]; old != nil && old.JobHash == row.JobHash && old.Transcript == row.Transcript && old.DurationMS == row.DurationMS {
		delete(h.last, from) // it is the original, and no other job's row has replaced it yet
	}
	h.last[id], h.transcripts[row.Transcript] = &row, true
}

// Rows returns the last row of each id, sorted by id.
func (h *History) Rows() (rows []*Row) {
	for _, id := range slices.Sorted(maps.Keys(h.last)) {
		rows = append(rows, h.last[id])
	}
	return rows
}

// RowsOf returns the last row of each of these jobs, unless it has none or has changed since.
func (h *History) RowsOf(all []jobs.Job) (rows []*Row) {
	for _, job := range all {
		if row := h.rowOf(job); row != nil {
			rows = append(rows, row)
		}
	}
	return rows
}

func (h *History) rowOf(job jobs.Job) *Row {
	if row := h.last[job.ID.String()]; row != nil && row.JobHash == job.Hash() {
		return row
	}
	return nil
}

// success returns job's last row if that has no error. A failed check is none: a job
// that ran again until its check passed would make any pass rate reach 100%.
func (h *History) success(job jobs.Job) *Row {
	if row := h.rowOf(job); row != nil && row.Error == "" {
		return row
	}
	return nil
}

// Succeeded reports whether a resumed batch skips job.
func (h *History) Succeeded(job jobs.Job) bool { return h.success(job) != nil }

// A PassRate counts the jobs that ran under --check.
type PassRate struct {
	Passed, Failed int
	Unchecked      int // they ended with an error before their check
}

// Total counts them all.
func (p PassRate) Total() int { return p.Passed + p.Failed + p.Unchecked }

// Add counts rows.
func (p *PassRate) Add(rows ...*Row) {
	for _, row := range rows {
		switch {
		case row.Check != nil && row.Check.Passed:
			p.Passed++
		case row.Check != nil:
			p.Failed++
		case row.Settings[SettingCheck] != "":
			p.Unchecked++
		}
	}
}
