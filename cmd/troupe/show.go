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
	"github.com/troupe/troupe/cmd/troupe/internal/score"
)

const (
	listedJobs  = 5 // in each list of a summary
	listedTasks = 50

	savedStateUsage = "the `FOLDER` that the batch had as its --state-dir, if it had one"
)

func showCommand(a *app) *cobra.Command {
	var stateDir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "show RESULTS [ID]",
		Short: "Print a summary of a batch's results, or one job's transcript",
		Long: `Print a summary of the results that 'troupe batch' wrote, or the transcript
of the job ID. The batch may still be running.`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			if asJSON && len(args) == 2 {
				return usagef("--json is for the summary: a job's row and transcript are JSON already")
			}
			saved, history, err := readResults(args[0], stateDir, func(row batch.Row) bool { return slices.Contains(args[1:], row.ID.String()) })
			if err != nil {
				return err
			}
			unfinished, spent, err := history.Unfinished(saved)
			if err != nil {
				return err
			}
			if len(args) == 2 {
				return showJob(a.stdout, saved, args[1], history, unfinished[args[1]])
			}
			rows := history.Rows()
			s := &summary{Summary: *score.Summarize(rows), Unfinished: slices.Sorted(maps.Keys(unfinished)), Spent: spent}
			if asJSON {
				_, err = a.stdout.Write(batch.JSONLine(s))
			} else {
				_, err = io.WriteString(a.stdout, s.text(rows))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the summary, with all tasks, as one JSON object")
	cmd.Flags().StringVar(&stateDir, "state-dir", "", savedStateUsage)
	return cmd
}

// readResults reads the rows at path, and keeps the long texts of those that keepText chooses.
func readResults(path, stateDir string, keepText func(batch.Row) bool) (*durable.Saved, *batch.History, error) {
	history := &batch.History{KeepText: keepText}
	saved, err := durable.Read(path, stateDir, history.AddLine)
	if err != nil {
		return nil, nil, usageError{err}
	}
	return saved, history, nil
}

func keepAllText(batch.Row) bool { return true }

// A summary describes the last row of each job, and what all rows and transcripts have spent.
type summary struct {
	score.Summary
	Unfinished []string       `json:"unfinished"`
	Spent      batch.Spending `json:"spent"`
}

func (s *summary) text(rows []*batch.Row) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	line := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }

	outcomes := map[string][]string{}
	for _, row := range rows {
		outcome := score.Outcome(row)
		outcomes[outcome] = append(outcomes[outcome], row.ID.String())
	}
	line("%s", plural(s.Jobs, "job"))
	for _, outcome := range slices.Backward(slices.Sorted(maps.Keys(outcomes))) { // so that the good ones come first
		if ids := outcomes[outcome]; outcome == score.Succeeded || outcome == score.Passed {
			line("  %s\t%d", outcome, len(ids))
		} else {
			line("  %s\t%d: %s", oneLine(outcome), len(ids), listIDs(ids))
		}
	}
	line("")
	if len(s.Unfinished) > 0 {
		line("Unfinished\t%d, running or killed: %s", len(s.Unfinished), listIDs(s.Unfinished))
	}
	describeScores(&s.Summary, func(name, value string) { line("%s\t%s", name, value) })
	u := s.Spent.Usage
	line("Spent\t%s (%d input, %d cached input, %d output)", describeSpending(s.Spent), u.InputTokens+u.CacheWriteTokens, u.CacheReadTokens, u.OutputTokens)
	for _, model := range slices.Sorted(maps.Keys(s.Models)) {
		line("Model\t%s (%s)", oneLine(model), plural(s.Models[model], "job"))
	}

	if len(rows) > 0 {
		listTasks(s.Tasks, line)
		line("\nSlowest")
	}
	slices.SortStableFunc(rows, func(a, b *batch.Row) int { return cmp.Compare(b.DurationMS, a.DurationMS) })
	for _, row := range rows[:min(len(rows), listedJobs)] {
		line("  %s\t%v\t%s\t%s", oneLine(row.ID.String()), roundedDuration(row), plural(row.Usage.Total(), "token"), oneLine(score.Outcome(row)))
	}
	_ = table.Flush() // a strings.Builder never fails
	return sanitize(text.String())
}

// listTasks writes a table of the tasks with the most failures.
func listTasks(tasks []*score.Task, line func(format string, args ...any)) {
	failures := func(t *score.Task) int { return max(t.Errors, t.Checked-t.Passed) }
	slices.SortStableFunc(tasks, func(a, b *score.Task) int { return failures(b) - failures(a) })
	line("\nTask\tPassed\tErrors\tScore\tTokens\tCost")
	for _, t := range tasks[:min(len(tasks), listedTasks)] {
		passed := "-"
		if t.Checked > 0 {
			passed = fmt.Sprintf("%d/%d", t.Passed, t.Checked)
		}
		line("%s\t%s\t%d\t%s\t%d\t%s", oneLine(t.ID), passed, t.Errors, figure(t.MeanScore), t.Tokens, figure(t.Cost))
	}
	if len(tasks) > listedTasks {
		line("… and %d more, which --json lists", len(tasks)-listedTasks)
	}
}

func figure(value *float64) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprintf("%.4g", *value)
}

// describeScores passes each figure of the checks to line.
func describeScores(s *score.Summary, line func(name, value string)) {
	if s.Checked == 0 {
		return
	}
	text := fmt.Sprintf("%d of %d passed (%.1f%%)", s.Passed, s.Checked, *s.PassRate*100)
	if s.Stderr != nil {
		text += fmt.Sprintf(", standard error %.1f%% over %d tasks", *s.Stderr*100, len(s.Tasks))
	}
	if unchecked := s.Checked - s.Passed - s.Outcomes[score.FailedCheck]; unchecked > 0 {
		text += fmt.Sprintf("; %d failed before the check", unchecked)
	}
	line("Check", text)

	var chances []string
	for k := 1; k <= len(s.PassAt); k++ {
		if k <= 5 || k == 10 || k == 100 || k == len(s.PassAt) {
			chances = append(chances, fmt.Sprintf("pass@%d %.1f%%", k, 100*s.PassAt[k]))
		}
	}
	if len(chances) > 1 {
		line("Repeats", strings.Join(chances, ", "))
	}
	if s.Scored > 0 {
		line("Score", fmt.Sprintf("mean %s of %s, standard error %s", figure(s.MeanScore), plural(s.Scored, "job"), figure(s.ScoreStderr)))
	}
}

func listIDs(ids []string) string {
	if len(ids) > listedJobs {
		ids = append(ids[:listedJobs:listedJobs], "…")
	}
	return oneLine(strings.Join(ids, ", "))
}

func roundedDuration(row *batch.Row) time.Duration {
	d := time.Duration(row.DurationMS) * time.Millisecond
	if d < time.Second {
		return d
	}
	return d.Round(100 * time.Millisecond)
}
