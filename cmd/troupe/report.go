package main

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/report"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
)

func reportCommand(a *app) *cobra.Command {
	var out, stateDir string
	cmd := &cobra.Command{
		Use:   "report RESULTS... --out FILE",
		Short: "Write a web page of a batch's results, or compare several",
		Long: `Write one HTML page that works offline, with the summary, the tasks, and each job's
transcript, patch and check. Further results are compared with the first, task by task.`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, paths []string) error { return writeReportPage(a, paths, out, stateDir) },
	}
	cmd.Flags().StringVarP(&out, "out", "o", "", "the `FILE` for the page, or - for stdout; only an earlier report is overwritten")
	cmd.Flags().StringVar(&stateDir, "state-dir", "", savedStateUsage)
	return cmd
}

func writeReportPage(a *app, paths []string, out, stateDir string) error {
	if err := checkReportPath(out); err != nil {
		return err
	}
	var all []report.Results
	var first *batch.History
	for _, path := range paths {
		saved, history, err := readResults(path, stateDir, keepAllText)
		if err != nil {
			return err
		}
		rows := history.Rows()
		sections := func(row *batch.Row) []report.Section { return jobSections(saved, row) }
		all = append(all, report.Results{Name: path, Summary: score.Summarize(rows), Sections: sections})
		first = cmp.Or(first, history)
		for _, row := range rows {
			if other := first.Row(row.ID.String()); other != nil && other.JobHash != row.JobHash {
				a.stderr.notef("tasks are paired by id, but in %s job %s has another prompt, session, workspace or model than in %s", path, oneLine(row.ID.String()), paths[0])
				break
			}
		}
	}
	var page bytes.Buffer
	if err := report.Write(&page, all); err != nil {
		return err
	}
	if out == "-" {
		_, err := page.WriteTo(a.stdout)
		return err
	}
	return os.WriteFile(out, page.Bytes(), 0o666)
}

// checkReportPath keeps a mistyped --out from replacing results with a page.
func checkReportPath(path string) error {
	if path == "" {
		return usagef("give --out, the file for the page")
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	text, err := os.ReadFile(path)
	if err == nil && !report.IsPage(text) {
		return usagef("%s is not a report, and is left as it is: choose another --out", path)
	}
	return err
}

// jobSections returns what the page shows of a job. It says in place that a file cannot be read.
func jobSections(saved *durable.Saved, row *batch.Row) []report.Section {
	var sections []report.Section
	add := func(kind, title, text string) {
		if text != "" {
			sections = append(sections, report.Section{Kind: kind, Title: title, Text: text})
		}
	}
	add("error", "error", row.Error)
	if row.Setup != nil {
		add(batch.EntrySetup, "setup", row.Setup.Output)
	}
	if row.Check != nil {
		sections = append(sections, report.Section{Kind: batch.EntryCheck, Title: "check: " + describeCheck(row), Text: row.Check.Output})
	}
	add("value", "value", string(row.Value))
	if row.Patch != "" {
		patch, err := readPatch(saved, row.Patch)
		if add("patch", "patch", patch); err != nil {
			add("error", "the patch cannot be read", err.Error())
		}
	}
	transcript, err := transcriptSections(saved, row)
	if err != nil {
		add("error", "the transcript cannot be read", err.Error())
	}
	return append(sections, slices.DeleteFunc(transcript, func(s report.Section) bool { return s.Kind == batch.EntryCheck })...)
}

func readPatch(saved *durable.Saved, path string) (string, error) {
	file, err := saved.Open(path)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(io.LimitReader(file, report.MaxSectionText+1)) // one more, so that the page says it is cut
	return string(text), errors.Join(err, file.Close())
}
