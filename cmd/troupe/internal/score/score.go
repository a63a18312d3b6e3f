// Package score computes an eval's figures from the rows of its results.
package score

import (
	"cmp"
	"fmt"
	"math"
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

// clusteredMean returns the mean of all values, and its standard error if values in one cluster may be correlated.
// The error has the usual correction C/(C-1) for C clusters. Each is nil if there are too few clusters for it.
func clusteredMean(clusters [][]float64) (mean, stderr *float64) {
	var total, values, count float64
	for _, cluster := range clusters {
		total += sum(cluster)
		values += float64(len(cluster))
		count += float64(min(len(cluster), 1))
	}
	if count == 0 {
		return nil, nil
	}
	mean = new(total / values)
	if count == 1 {
		return mean, nil
	}
	var squares float64
	for _, cluster := range clusters {
		residual := sum(cluster) - float64(len(cluster))*(*mean)
		squares += residual * residual
	}
	return mean, new(math.Sqrt(squares*count/(count-1)) / values)
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// passAt estimates the chance that at least one of k attempts at a task passes, for each k that every checked task
// has attempts for. For a task with c passes in n attempts, the unbiased estimator is 1 - C(n-c, k) / C(n, k).
func passAt(tasks []*Task) map[int]float64 {
	chances, checked, most := map[int]float64{}, 0.0, math.MaxInt
	for _, t := range tasks {
		if t.Checked > 0 {
			checked, most = checked+1, min(most, t.Checked)
		}
	}
	for _, t := range tasks {
		allFail := 1.0
		for k := range min(most, t.Checked) {
			allFail *= float64(max(t.Checked-t.Passed-k, 0)) / float64(t.Checked-k)
			chances[k+1] += 1 - allFail
		}
	}
	for k := range chances {
		chances[k] /= checked
	}
	return chances
}

// A Difference is the mean change of a figure over the tasks that have it in both of two results.
type Difference struct {
	Tasks int     `json:"tasks"`
	Mean  float64 `json:"mean"`
	// Margin is half the width of the 95% interval. It is nil for a single task.
	Margin *float64 `json:"margin"`
}

// Compare pairs the tasks of two results by id. It returns nil if no task has the figure in both.
func Compare(before, after *Summary, figure func(*Task) *float64) *Difference {
	earlier := map[string]*float64{}
	for _, t := range before.Tasks {
		earlier[t.ID] = figure(t)
	}
	var changes [][]float64
	for _, t := range after.Tasks {
		if was, now := earlier[t.ID], figure(t); was != nil && now != nil {
			changes = append(changes, []float64{*now - *was})
		}
	}
	mean, stderr := clusteredMean(changes)
	if mean == nil {
		return nil
	}
	d := &Difference{Tasks: len(changes), Mean: *mean}
	if stderr != nil {
		d.Margin = new(studentT(d.Tasks-1) * *stderr)
	}
	return d
}

// studentT returns the 97.5th percentile of Student's t distribution, to within 0.001.
// Beyond the table it uses the Cornish-Fisher expansion around the normal distribution's.
func studentT(degrees int) float64 {
	if table := []float64{12.7062, 4.3027, 3.1824, 2.7764}; degrees <= len(table) {
		return table[degrees-1]
	}
	n := float64(degrees)
	return 1.959964 + (2.372271+(2.822499+(2.555850+1.589534/n)/n)/n)/n
}
