package main

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

// A batchCounts value records a batch's progress.
type batchCounts struct {
	total   int // jobs to run
	earlier int // jobs that had succeeded before

	succeeded, failed int
	checks            batch.PassRate
	restarts          int // -1 if they are not known
	elapsed           time.Duration
	batch.Status
}

func (t batchCounts) done() int { return t.succeeded + t.failed }

// progress gives the jobs that have ended, and the pace.
func (t batchCounts) progress() string {
	pace := "-/s, - left"
	if t.done() > 0 && t.elapsed > 0 {
		perJob := t.elapsed / time.Duration(t.done())
		rate, unit := float64(t.done())/t.elapsed.Seconds(), "s"
		if rate < 1 {
			rate, unit = rate*60, "min"
		}
		pace = fmt.Sprintf("%.1f/%s, %v left", rate, unit, (perJob * time.Duration(t.total-t.done())).Round(time.Second))
	}
	ended := fmt.Sprintf("%d failed", t.failed)
	if t.checks.Total() > 0 {
		ended = fmt.Sprintf("%d passed, %d failed", t.checks.Passed, t.failed+t.checks.Failed)
	}
	return fmt.Sprintf("%d/%d, %s, %s", t.done(), t.total, pace, ended)
}

// running counts the jobs that are running, and names the one that has run longest.
func (t batchCounts) running() string {
	counts := fmt.Sprintf("%d running", t.Running)
	if t.Queued > 0 {
		counts = fmt.Sprintf("%d waiting for a node, %s", t.Queued, counts)
	}
	if t.Running == 0 {
		return counts
	}
	return sanitize(fmt.Sprintf("%s, longest %v: job %s", counts, t.LongestFor.Round(time.Second), oneLine(t.Longest.String())))
}

// waiting counts those that wait for the provider, or is empty if none does.
func (t batchCounts) waiting() string {
	if t.Waiting == 0 {
		return ""
	}
	why := cmp.Or(t.Wait.Code, "paced")
	if t.Wait.Status != 0 {
		why = fmt.Sprint("HTTP ", t.Wait.Status)
	}
	return sanitize(fmt.Sprintf("%d waiting for the provider (%s)", t.Waiting, oneLine(why)))
}

func (t batchCounts) cost() string {
	cost := describeSpending(t.Spent)
	if t.restarts >= 0 {
		cost += ", " + plural(t.restarts, "restart")
	}
	return cost
}

func (t batchCounts) summary() string {
	if t.total == 0 {
		return fmt.Sprintf("nothing to run: %s succeeded earlier", plural(t.earlier, "job"))
	}
	parts := []string{fmt.Sprintf("%d succeeded, %d failed", t.succeeded, t.failed)}
	if left := t.total - t.done(); left > 0 {
		parts = append(parts, fmt.Sprintf("%d not started", left))
	}
	if t.earlier > 0 {
		parts = append(parts, fmt.Sprintf("%d done earlier", t.earlier))
	}
	return fmt.Sprintf("%s in %v; %s", strings.Join(parts, ", "), t.elapsed.Round(100*time.Millisecond), t.cost())
}

func describeSpending(s batch.Spending) string {
	tokens := plural(s.Usage.Total(), "token")
	if !s.Priced {
		return tokens
	}
	decimals := 2
	if 0 < s.Cost && s.Cost < 1 {
		decimals -= int(math.Floor(math.Log10(s.Cost))) // for three digits
	}
	return fmt.Sprintf("%s, cost %.*f", tokens, decimals, s.Cost)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
