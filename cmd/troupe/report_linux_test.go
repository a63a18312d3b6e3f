package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/internal/must"
)

// resultsOf saves a job for each character of outcomes, which passed if that is P. Text is its answer and its check's output.
func resultsOf(t *testing.T, idPrefix, outcomes, text string) string {
	var lines []string
	for i, outcome := range outcomes {
		row := batch.Row{ID: jobs.TextID(fmt.Sprint(idPrefix, i+1)), JobHash: "x", Check: &isolate.Result{Passed: outcome == 'P', Output: text}}
		row.Response, row.Model, row.Cost = text, idPrefix, new(0.01)
		lines = append(lines, string(batch.JSONLine(row)))
	}
	return tempFile(t, "results.jsonl", lines...)
}

func writeReport(t *testing.T, results ...string) string {
	out := filepath.Join(t.TempDir(), "report.html")
	invoke(t, append([]string{"report", "--out", out}, results...)...).exits(exitOK)
	return out
}

func TestAReportReplacesOnlyAReport(t *testing.T) {
	results := resultsOf(t, "t", "P", "")
	invoke(t, "report", results, "--out", writeReport(t, tempFile(t, "empty"))).exits(exitOK)
	invoke(t, "report", results, "--out", results).exits(exitUsage, "is not a report")
	invoke(t, "report", results).exits(exitUsage, "give --out")
	must.Contain(t, show(t, results), "1 of 1 passed")
}

func TestRealAReportComparesByKeyboard(t *testing.T) {
	b := browse(t, writeReport(t, resultsOf(t, "t", "PFFPFP", "first answer"), resultsOf(t, "t", "PFPFP", "second answer")))
	// The changes 0, 0, 1, -1 and 1 have the mean 0.2 and the standard error 0.3742, and t is 2.7764.
	must.Contain(t, b.texts("#summary td"), "50% ± 22.4% 60% ± 24.5%", "+20%\n95%: -83.9% to +123.9%\npaired over 5 tasks")
	must.Equal(t, b.eval("String(document.querySelectorAll('#chart circle').length)"), "2")
	must.Equal(t, b.texts("#tasks a"), "t3 t4 t5 t1 t2 t6")

	b.press("j", "j", "Enter")
	must.Equal(t, b.texts("dialog[open] #task"), "t4")
	must.Contain(t, b.texts("#jobs section"), "passed the check", "first answer", "failed the check", "second answer")
	b.press("j", "Escape")
	must.Eventually(t, func() bool { return b.texts("#tasks :focus") == "t5" })

	b.press("/", "Tab", "ArrowDown")
	must.Equal(t, b.texts("#tasks a"), "t3 t4 t5")
	b.press("Tab", "Enter", "Enter")
	must.Equal(t, b.texts("#tasks a"), "t5 t4 t3")
	b.press("/", "T", "4")
	must.Equal(t, b.texts("#tasks a"), "t4")
}

func TestRealAReportKeepsTextAsText(t *testing.T) {
	const markup = `</script><!--<script>document.title="run"</script><img src=x onerror="document.title='run'">&amp;{{.}}` + "\u2028"
	b := browse(t, writeReport(t, resultsOf(t, markup, "F", markup)))
	b.press("j", "Enter")
	must.Equal(t, b.texts("#task"), markup+"1")
	must.Equal(t, b.texts("#jobs pre"), markup+" "+markup)
	must.Equal(t, b.eval("`${document.title}, ${document.images.length} images, ${document.scripts.length} scripts`"), "Troupe report, 0 images, 2 scripts")
	b.call("Log.disable", object{}) // the refusal below is logged as an error
	must.Equal(t, b.eval("try { document.body.innerHTML = '<b>'; 'allowed' } catch (refusal) { refusal.name }"), "TypeError")
}

func TestRealAReportOfStoredResults(t *testing.T) {
	stored := func(name string) string { return filepath.Join("..", "..", "testdata", name, "results.jsonl") }
	b := browse(t, writeReport(t, stored("results-v2"), stored("results-v1"), stored("results-v3"), tempFile(t, "empty")))
	b.press("/", "f", "i", "x", "/")
	b.eval("document.querySelector('#tasks a').click(), ''")
	must.Contain(t, b.texts("#jobs summary"), "check: exit code 0 patch prompt → bash ← result reply")
	must.Equal(t, b.texts("#jobs .patch .good"), "+new\n")
}

func TestRealAReportOf10000JobsStaysSmall(t *testing.T) {
	page := writeReport(t, resultsOf(t, "t", strings.Repeat("PF", 5000), strings.Repeat("word ", 400)))
	size := must.Get(os.Stat(page)).Size()
	must.True(t, size < 36<<20, "%d bytes are 32 MiB of text, and little else", size)
	b := browse(t, page)
	must.Equal(t, b.texts("#count"), "100 of 10,000 tasks")
	b.press("/", "9", "9", "9", "9")
	b.eval("document.querySelector('#tasks a').click(), ''")
	must.Contain(t, b.texts("#jobs"), "t9999", "Some text is cut", "word word", "[… cut …]")
}

func TestAReportSaysThatItPairsDifferentJobs(t *testing.T) {
	results := func(prompts ...string) string {
		out := resultsPath(t)
		invoke(t, "batch", tempFile(t, "jobs", prompts...), "--out", out, "--fake").exits(exitOK)
		return out
	}
	first := results("a", "b")
	invoke(t, "report", first, results("a", "inserted", "b"), "--out", "-").exits(exitOK, "job 2 has another prompt")
	must.Equal(t, invoke(t, "report", first, results("a", "b", "c"), "--out", "-").exits(exitOK).stderr.String(), "")
}
