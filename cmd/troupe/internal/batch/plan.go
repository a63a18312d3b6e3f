package batch

import (
	"cmp"
	"slices"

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
		if row := earlier.success(job); row != nil {
			c.resumes, c.patch = true, row.Patch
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
func (p Plan) NewSessions() map[string]bool {
	sessions := map[string]bool{}
	for _, c := range p {
		if c.session != "" && !c.resumes {
			sessions[c.session] = true
		}
	}
	return sessions
}

// ByWorkspace splits p into the chains of each folder. Jobs without one of their own work in usual.
func (p Plan) ByWorkspace(usual string) (parts []Plan) {
	index := map[string]int{}
	for _, c := range p {
		dir := cmp.Or(c.jobs[0].Workspace, usual)
		if _, seen := index[dir]; !seen {
			index[dir], parts = len(parts), append(parts, nil)
		}
		parts[index[dir]] = append(parts[index[dir]], c)
	}
	return parts
}
