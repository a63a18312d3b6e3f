package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
)

const listedJobs = 5 // in each list of a summary

func showResultsCommand(a *app) *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "show RESULTS [ID]",
		Short: "Print a summary of a batch's results, or one job's transcript",
		Long: `Print a summary of the results that 'troupe batch' wrote, or the transcript
of the job ID. The batch may still be running.`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			saved, err := durable.Read(args[0], stateDir)
			if err != nil {
				return usageError{err}
			}
			var history batch.History
			var last *batch.Row // of the job ID
			err = saved.Rows(func(line []byte) error {
				row, err := batch.ParseRow(line)
				if err != nil {
					return err
				}
				if history.Add(row); len(args) == 2 && row.ID.String() == args[1] {
					last = &row
				}
				return nil
			})
			if err != nil {
				return usageError{err}
			}
			unfinished, err := history.Unfinished(saved)
			if err != nil {
				return err
			}
			if len(args) == 2 {
				return showJob(a.stdout, saved, args[1], last, &history, unfinished)
			}
			_, err = io.WriteString(a.stdout, summarize(&history, unfinished))
			return err
		},
	}
	cmd.Flags().StringVar(&stateDir, "state-dir", "", "the batch's state `folder`, which has the transcripts of running jobs")
	return cmd
}

// summarize describes the last row of each job, and what all rows and transcripts have spent.
func summarize(history *batch.History, unfinished []batch.Unfinished) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }
	rows, spent := history.Rows(), history.Spent

	var open []string
	for _, job := range unfinished {
		if spent = spent.Plus(job.Spent); job.Latest && !slices.Contains(open, job.ID.String()) {
			open = append(open, job.ID.String())
		}
	}
	outcomes, models := map[string][]string{}, map[string]int{}
	for _, row := range rows {
		outcome := outcomeOf(row)
		outcomes[outcome] = append(outcomes[outcome], row.ID.String())
		if row.Model != "" {
			models[row.Model]++
		}
	}

	line("%s", plural(len(rows), "job"))
	for _, good := range []string{succeeded, passed} {
		if len(outcomes[good]) > 0 {
			line("  %s\t%d", good, len(outcomes[good]))
		}
		delete(outcomes, good)
	}
	for _, outcome := range slices.Sorted(maps.Keys(outcomes)) {
		line("  %s\t%d: %s", outcome, len(outcomes[outcome]), listIDs(outcomes[outcome]))
	}
	line("")
	if len(open) > 0 {
		line("Unfinished\t%d, running or killed: %s", len(open), listIDs(open))
	}
	var checks batch.PassRate
	if checks.Add(rows...); checks.Total() > 0 {
		line("Check\t%s", describePassRate(checks))
	}
	u := spent.Usage
	line("Spent\t%s (%d input, %d cached input, %d output)", describeSpending(spent), u.InputTokens+u.CacheWriteTokens, u.CacheReadTokens, u.OutputTokens)
	for _, model := range slices.Sorted(maps.Keys(models)) {
		line("Model\t%s (%s)", oneLine(model), plural(models[model], "job"))
	}

	if len(rows) > 0 {
		line("\nSlowest")
	}
	slices.SortStableFunc(rows, func(a, b *batch.Row) int { return cmp.Compare(b.DurationMS, a.DurationMS) })
	for _, row := range rows[:min(len(rows), listedJobs)] {
		line("  %s\t%v\t%s\t%s", oneLine(row.ID.String()), roundDuration(row.Duration()), plural(row.Usage.Total(), "token"), outcomeOf(row))
	}
	_ = table.Flush() // a strings.Builder never fails
	return sanitize(text.String())
}

// The outcomes that are not a kind of error.
const (
	succeeded   = "succeeded"
	passed      = "passed the check"
	failedCheck = "failed the check"
)

func outcomeOf(row *batch.Row) string {
	switch {
	case row.Error != "":
		return "failed (" + cmp.Or(oneLine(row.ErrorKind), "other") + ")"
	case row.Check == nil:
		return succeeded
	case row.Check.Passed:
		return passed
	}
	return failedCheck
}

func listIDs(ids []string) string {
	if len(ids) > listedJobs {
		ids = append(ids[:listedJobs:listedJobs], "…")
	}
	return oneLine(strings.Join(ids, ", "))
}

func roundDuration(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(100 * time.Millisecond)
}
