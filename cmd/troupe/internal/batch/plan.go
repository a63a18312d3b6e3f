package batch

import (
	"cmp"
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
