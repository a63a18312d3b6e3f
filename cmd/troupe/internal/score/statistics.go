package score

import "math"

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
