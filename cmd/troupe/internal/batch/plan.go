package batch

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// A Plan is the jobs that are left to run, in chains that do not depend on each other.
type Plan []*chain

// A chain is a one-shot job, or a session's jobs in file order.
type chain struct {
	session string
	jobs    []jobs.Job
	resumes bool   // an earlier batch ran some of its jobs, so their history must be there
	patch   string // the changes of its jobs that have succeeded

	open *isolate.Workspace // nil until a job is prepared, and without Options.Workspaces

	saved *Row           // set if its one job is only checked again
	from  *durable.Saved // the results that saved comes from
}

// NewPlan leaves out the jobs that have succeeded. Those that have failed least often come
// first, or else jobs that always fail would stop each resumed batch at the same place.
func NewPlan(all []jobs.Job, earlier *History) Plan {
	var plan Plan
	sessions := map[string]*chain{}
	for _, job := range all {
		c := sessions[job.Session]
		if c == nil || job.Session == "" {
			c = &chain{session: job.Session}
			sessions[job.Session] = c
		}
		if earlier.Succeeded(job) {
			c.resumes, c.patch = true, earlier.Row(job.ID.String()).Patch
		} else if c.jobs = append(c.jobs, job); len(c.jobs) == 1 {
			plan = append(plan, c)
		}
	}
	rows := func(c *chain) int { return earlier.rows[c.jobs[0].ID.String()] }
	slices.SortStableFunc(plan, func(a, b *chain) int { return cmp.Compare(rows(a), rows(b)) })
	return plan
}

// Len counts the jobs.
func (p Plan) Len() (jobs int) {
	for _, c := range p {
		jobs += len(c.jobs)
	}
	return jobs
}

// NewSessions returns the sessions that have no finished job from an earlier batch.
func (p Plan) NewSessions() (ids []string) {
	for _, c := range p {
		if c.session != "" && !c.resumes {
			ids = append(ids, c.session)
		}
	}
	return ids
}

// ByWorkspace splits p into the chains of each folder. Jobs that name no workspace work in defaultDir.
func (p Plan) ByWorkspace(defaultDir string) (parts []Plan) {
	index := map[string]int{}
	for _, c := range p {
		dir := cmp.Or(c.jobs[0].Workspace, defaultDir)
		if _, seen := index[dir]; !seen {
			index[dir], parts = len(parts), append(parts, nil)
		}
		parts[index[dir]] = append(parts[index[dir]], c)
	}
	return parts
}

// Settings hold the batch's flags that change a job's answer or its check, by name. Each row
// has them, so that a resumed batch can tell that they have changed. No value is empty.
type Settings map[string]string

// The settings that this package reads.
const (
	SettingModel     = "model"
	SettingWorkspace = "workspace"
	SettingSetup     = "setup"
	SettingCheck     = "check"
	SettingFields    = "fields" // a job's, if a setup or a check gets them
)

// Digest returns a setting's value for text that may be long or secret. It is empty if text is.
func Digest(text string) string {
	if text == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// of returns the settings of one job. They lack those that it has values of its own for.
func (s Settings) of(job jobs.Job) Settings {
	own := maps.Clone(s)
	if job.Model != "" {
		delete(own, SettingModel)
	}
	if job.Workspace != "" {
		delete(own, SettingWorkspace)
	}
	if job.Input != nil && s[SettingSetup]+s[SettingCheck] != "" {
		own[SettingFields] = Digest(string(job.Input))
	}
	return own
}

// Changed returns the names of the settings in which now differs from a row that one of all has succeeded with.
// Rows of the first release have no settings: for those, the names in unrecorded are taken to be unchanged.
func (h *History) Changed(all []jobs.Job, now Settings, unrecorded []string) []string {
	changed := map[string]bool{}
	for _, job := range all {
		if !h.Succeeded(job) {
			continue
		}
		row, own := h.Row(job.ID.String()), now.of(job)
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(own)), maps.Keys(row.Settings)) {
			if own[name] != row.Settings[name] && (row.Settings != nil || !slices.Contains(unrecorded, name)) {
				changed[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(changed))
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
