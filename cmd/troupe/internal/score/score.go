// Package score computes an eval's figures from the rows of its results.
package score

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

// Figures describe a set of jobs. A figure that they have no data for is nil.
type Figures struct {
	Jobs    int `json:"jobs"`
	Errors  int `json:"errors"`
	Checked int `json:"checked"` // ran under --check, even if they failed before it
	Passed  int `json:"passed"`
	Scored  int `json:"scored"`

	PassRate  *float64 `json:"pass_rate"`
	MeanScore *float64 `json:"mean_score"`

	Tokens     int      `json:"tokens"`
	Cost       *float64 `json:"cost"`
	DurationMS int64    `json:"duration_ms"`
}

// A Task is a line of a jobs file: one job, or all its repeats.
type Task struct {
	ID string `json:"id"`
	Figures
	Rows []*batch.Row `json:"-"`
}

// A Summary describes the last row of each job.
type Summary struct {
	Figures
	Stderr      *float64        `json:"stderr"` // of PassRate
	ScoreStderr *float64        `json:"score_stderr"`
	PassAt      map[int]float64 `json:"pass_at"`
	Outcomes    map[string]int  `json:"outcomes"`
	Models      map[string]int  `json:"models"`
	Tasks       []*Task         `json:"tasks"`
}

// Summarize groups rows by task, in the order of each task's first row.
func Summarize(rows []*batch.Row) *Summary {
	s := &Summary{Outcomes: map[string]int{}, Models: map[string]int{}}
	byID := map[string]*Task{}
	for _, row := range rows {
		id := row.ID.String()
		if row.Repeat > 0 {
			id = strings.TrimSuffix(id, fmt.Sprint("#", row.Repeat))
		}
		if byID[id] == nil {
			byID[id] = &Task{ID: id}
			s.Tasks = append(s.Tasks, byID[id])
		}
		byID[id].Rows = append(byID[id].Rows, row)
		s.Outcomes[Outcome(row)]++
		if row.Model != "" {
			s.Models[row.Model]++
		}
	}

	passes, scores := make([][]float64, len(s.Tasks)), make([][]float64, len(s.Tasks))
	for i, t := range s.Tasks {
		t.Figures, passes[i], scores[i] = measure(t.Rows)
	}
	s.Figures, _, _ = measure(rows)
	_, s.Stderr = clusteredMean(passes)
	_, s.ScoreStderr = clusteredMean(scores)
	s.PassAt = passAt(s.Tasks)
	return s
}

// measure also returns the values behind the two means. A pass is 1, and a failure 0.
func measure(rows []*batch.Row) (f Figures, passes, scores []float64) {
	var spent batch.Spending
	for _, row := range rows {
		spent = spent.Plus(row.Spending)
		f.DurationMS += row.DurationMS
		if row.Error != "" {
			f.Errors++
		}
		if row.Check != nil && row.Check.Passed {
			passes = append(passes, 1)
		} else if row.Check != nil || row.Settings[batch.SettingCheck] != "" {
			passes = append(passes, 0)
		}
		if row.Check != nil && row.Check.Score != nil {
			scores = append(scores, *row.Check.Score)
		}
	}
	f.Jobs, f.Checked, f.Passed, f.Scored = len(rows), len(passes), int(sum(passes)), len(scores)
	f.PassRate, _ = clusteredMean([][]float64{passes})
	f.MeanScore, _ = clusteredMean([][]float64{scores})
	f.Tokens, f.Cost = spent.Usage.Total(), spent.Cost
	return f, passes, scores
}

// The outcomes that are not a kind of error.
const (
	Succeeded   = "succeeded"
	Passed      = "passed the check"
	FailedCheck = "failed the check"
)

// Outcome says in a few words how a job ended.
func Outcome(row *batch.Row) string {
	switch {
	case row.Error != "":
		return "failed (" + cmp.Or(row.ErrorKind, "other") + ")"
	case row.Check == nil:
		return Succeeded
	case row.Check.Passed:
		return Passed
	}
	return FailedCheck
}
