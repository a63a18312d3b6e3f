package batch

import (
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// Moves finds the jobs that have succeeded under another id. A default id is a job's
// place in its file, so a line that is added or removed changes those of all below it.
type Moves struct {
	all     []jobs.Job
	hashes  map[string]string // by id, of the jobs that keep a row with their id and hash
	movable map[string]Row    // by id: the last rows that have no error, and that no job keeps
}

// NewMoves returns a Moves for a file's jobs.
func NewMoves(all []jobs.Job) *Moves {
	m := &Moves{all: all, hashes: map[string]string{}, movable: map[string]Row{}}
	for _, job := range all {
		// A session may have one prompt twice, with different answers, so its turns are matched only by their order.
		if job.Session == "" || !job.HasDefaultID {
			m.hashes[job.ID.String()] = job.Hash()
		}
	}
	return m
}

// Add takes the next row of the results.
func (m *Moves) Add(row Row) {
	id := row.ID.String()
	if delete(m.movable, id); row.Error == "" && m.hashes[id] != row.JobHash {
		m.movable[id] = row
	}
}

// Rows returns copies of the rows of the jobs that have moved, with their new ids. Earlier must have had the same rows.
func (m *Moves) Rows(earlier *History, now Settings) (moved []Row) {
	type key struct {
		hash, fields string
		repeat       int
	}
	free := map[key][]Row{}
	byPlace := func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
	for _, id := range slices.SortedFunc(maps.Keys(m.movable), byPlace) {
		if row := m.movable[id]; earlier.last[id] != nil { // or else it has been moved before
			k := key{row.JobHash, row.Settings[SettingFields], row.Repeat}
			free[k] = append(free[k], row)
		}
	}
	for _, job := range m.all {
		k := key{job.Hash(), now.of(job)[SettingFields], job.Repeat}
		if len(free[k]) == 0 || !job.HasDefaultID || job.Session == "" && earlier.Succeeded(job) {
			continue
		}
		row := free[k][0]
		if free[k] = free[k][1:]; row.ID.String() != job.ID.String() {
			row.ID, row.MovedFrom, row.Input = job.ID, row.ID, job.Input
			moved = append(moved, row)
		}
	}
	return moved
}
