package batch

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// A History is what the rows of a results file say. The zero value has no rows.
type History struct {
	// KeepText, if set, says which rows keep their long texts. The others drop them, to save memory.
	KeepText func(Row) bool

	spent       Spending        // by all rows, also those that a later one replaces
	last        map[string]*Row // by id
	rows        map[string]int  // how many each id has
	transcripts map[string]bool // that the rows name
}

// AddLine adds the row on a line of the results.
func (h *History) AddLine(line []byte) error {
	row, err := ParseRow(line)
	if err == nil {
		h.Add(row)
	}
	return err
}

// Add makes row the one that counts for its id.
func (h *History) Add(row Row) {
	if h.last == nil {
		h.last, h.rows, h.transcripts = map[string]*Row{}, map[string]int{}, map[string]bool{}
	}
	if h.KeepText == nil || !h.KeepText(row) {
		row.Response, row.Value, row.Input, row.Setup = "", nil, nil, nil
		if row.Check != nil {
			row.Check = &isolate.Result{Passed: row.Check.Passed, Score: row.Check.Score}
		}
	}
	if from := row.MovedFrom.String(); from == "" {
		h.rows[row.ID.String()]++
		h.spent = h.spent.Plus(row.Spending)
	} else if old := h.last[from]; old != nil && old.JobHash == row.JobHash && old.Transcript == row.Transcript && old.DurationMS == row.DurationMS {
		delete(h.last, from) // it is the original, and no other job's row has replaced it yet
	}
	h.last[row.ID.String()], h.transcripts[row.Transcript] = &row, true
}

// Row returns the last row of id, or nil.
func (h *History) Row(id string) *Row { return h.last[id] }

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
		if row := h.last[job.ID.String()]; row != nil && row.JobHash == job.Hash() {
			rows = append(rows, row)
		}
	}
	return rows
}

// Succeeded reports whether job's last row has no error, so that a resumed batch skips it. A failed
// check is not an error: running jobs again until they passed would make any pass rate reach 100%.
func (h *History) Succeeded(job jobs.Job) bool {
	row := h.last[job.ID.String()]
	return row != nil && row.Error == "" && row.JobHash == job.Hash()
}

// Unfinished reads the transcripts that no row names, whose jobs are running or were killed. It returns the path of
// each job's latest by its id, unless the job has a later row, and what all rows and transcripts have spent.
func (h *History) Unfinished(saved *durable.Saved) (latest map[string]string, spent Spending, err error) {
	paths, err := saved.Files()
	latest, spent = map[string]string{}, h.spent
	starts := map[string]time.Time{}
	for _, path := range paths {
		if h.transcripts[path] || !strings.HasSuffix(path, transcriptExtension) {
			continue
		}
		entries, err := ReadTranscript(saved, path)
		if err != nil {
			return nil, spent, err
		}
		if len(entries) == 0 || entries[len(entries)-1].Type == EntryWithdrawn {
			continue
		}
		spent = spent.Plus(spentIn(entries))
		id, start := entries[0].ID.String(), entries[0].Time
		if row := h.last[id]; start.After(starts[id]) && (row == nil || start.After(row.StartedAt)) {
			latest[id], starts[id] = path, start
		}
	}
	return latest, spent, err
}

// spentIn adds up a transcript. The end of an attempt has its whole usage, and one that has no end counts entry by entry.
func spentIn(entries []Entry) Spending {
	var ended, attempt Spending
	for _, e := range entries {
		if e.Type == EntryEnd {
			ended, attempt = ended.Plus(Spending{e.Usage, e.Cost}), Spending{}
		} else {
			attempt = attempt.Plus(Spending{e.Usage, e.Cost})
		}
	}
	return ended.Plus(attempt)
}

// Movable returns the [History.KeepText] that [History.Move] needs: it keeps the successful rows whose id now belongs to another job, or to none.
func Movable(all []jobs.Job) func(Row) bool {
	hashes := map[string]string{}
	for _, job := range all {
		// A session may have one prompt twice, with different answers, so its turns are matched only by their order.
		if job.Session == "" || !job.HasDefaultID {
			hashes[job.ID.String()] = job.Hash()
		}
	}
	return func(row Row) bool { return row.Error == "" && hashes[row.ID.String()] != row.JobHash }
}

// Move adds copies of the rows of the jobs that have succeeded under another id, and returns them. A
// default id is a job's place in its file, so a line that is added or removed changes those of all below it.
func (h *History) Move(all []jobs.Job, now Settings) (moved []Row) {
	type key struct {
		hash, fields string
		repeat       int
	}
	free := map[key][]Row{}
	byPlace := func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
	for _, id := range slices.SortedFunc(maps.Keys(h.last), byPlace) {
		if row := *h.last[id]; h.KeepText(row) {
			k := key{row.JobHash, row.Settings[SettingFields], row.Repeat}
			free[k] = append(free[k], row)
		}
	}
	for _, job := range all {
		if len(free) == 0 || !job.HasDefaultID || job.Session == "" && h.Succeeded(job) {
			continue
		}
		if k := (key{job.Hash(), now.of(job)[SettingFields], job.Repeat}); len(free[k]) > 0 {
			row := free[k][0]
			if free[k] = free[k][1:]; row.ID.String() != job.ID.String() {
				row.ID, row.MovedFrom, row.Input = job.ID, row.ID, job.Input
				moved = append(moved, row)
			}
		}
	}
	h.KeepText = nil
	for _, row := range moved {
		h.Add(row)
	}
	return moved
}
