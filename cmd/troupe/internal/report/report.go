// Package report writes results as one HTML page that needs no other file.
//
// The page holds its data as JSON. Its script puts all text into text nodes,
// and its Content-Security-Policy allows nothing but that script and the style sheet.
package report

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
)

// These limits, in bytes, keep a page quick to open.
const (
	MaxSectionText = 256 << 10
	maxPageText    = 32 << 20
	minSectionText = 160 // sections are left out, rather than cut shorter
	sectionMarkup  = 64  // what a section costs beside its text
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.js
	script string
	//go:embed page.css
	style string
)

// Results are those of one batch.
type Results struct {
	Name string `json:"name"`
	*score.Summary
	Sections func(*batch.Row) []Section `json:"-"`
}

// A Section is one titled text of a job, such as a reply or the patch.
type Section struct {
	Kind  string    `json:"kind"`
	Title string    `json:"title"`
	Text  string    `json:"text"`
	Time  time.Time `json:"-"`
}

// pageResults and pageJob are the types of the same names in page.js.
type pageResults struct {
	Results
	PassChange  *score.Difference `json:"pass_change"` // from the first results
	ScoreChange *score.Difference `json:"score_change"`
	TaskJobs    [][]pageJob       `json:"task_jobs"` // in the order of Tasks
}

type pageJob struct {
	ID         string    `json:"id"`
	Outcome    string    `json:"outcome"`
	Tokens     int       `json:"tokens"`
	DurationMS int64     `json:"duration_ms"`
	Cut        bool      `json:"cut,omitzero"`
	Sections   []Section `json:"sections,omitzero"`
}

// Write writes the page, which compares all further results with the first.
func Write(out io.Writer, all []Results) error {
	room, jobsLeft := maxPageText, 0
	for _, results := range all {
		jobsLeft += results.Jobs
	}
	data := make([]pageResults, len(all))
	for i, results := range all {
		data[i].Results = results
		if i > 0 {
			data[i].PassChange = score.Compare(all[0].Summary, results.Summary, func(t *score.Task) *float64 { return t.PassRate })
			data[i].ScoreChange = score.Compare(all[0].Summary, results.Summary, func(t *score.Task) *float64 { return t.MeanScore })
		}
		for _, task := range results.Tasks {
			var jobs []pageJob
			for _, row := range task.Rows {
				job := pageJob{ID: row.ID.String(), Outcome: score.Outcome(row), Tokens: row.Usage.Total(), DurationMS: row.DurationMS}
				job.Sections, job.Cut = fit(results.Sections(row), room/jobsLeft) // the room that one job does not use goes to the later ones
				room, jobsLeft = room-size(job.Sections, MaxSectionText), jobsLeft-1
				jobs = append(jobs, job)
			}
			data[i].TaskJobs = append(data[i].TaskJobs, jobs)
		}
	}

	// A browser hashes these with its own line ends, which a checkout on Windows may have changed.
	js, css := strings.ReplaceAll(script, "\r", ""), strings.ReplaceAll(style, "\r", "")
	return template.Must(template.New("page").Parse(pageSource)).Execute(out, map[string]any{
		"Data": data, "Script": template.JS(js), "ScriptHash": hash(js), "Style": template.CSS(css), "StyleHash": hash(css),
	})
}

// IsPage reports whether text was written by [Write].
func IsPage(text []byte) bool {
	return bytes.HasPrefix(text, []byte("<!doctype html>")) && bytes.Contains(text, []byte(`<meta name="generator" content="troupe report">`))
}

func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.StdEncoding.EncodeToString(sum[:])
}

// size returns the room that sections take if each text is cut to limit.
func size(sections []Section, limit int) (total int) {
	for _, s := range sections {
		total += sectionMarkup + len(s.Title) + min(len(s.Text), limit)
	}
	return total
}

// fit shortens a job's longest texts until all fit into room. If that is not enough, it leaves out sections in the middle.
func fit(sections []Section, room int) (_ []Section, cut bool) {
	limit := MaxSectionText
	for limit > minSectionText && size(sections, limit) > room {
		limit = max(limit*7/8, minSectionText)
	}
	if size(sections, limit) > room {
		gap := []Section{{Kind: "gap", Title: "steps are left out here"}}
		if room -= size(gap, 0); room < 0 {
			return nil, true
		}
		// The start gets more, since it has the check and the patch.
		head, tail := 0, len(sections)
		for size(sections[:head+1], limit) <= room*3/4 {
			head++
		}
		for room -= size(sections[:head], limit); size(sections[tail-1:], limit) <= room; {
			tail--
		}
		sections, cut = slices.Concat(sections[:head], gap, sections[tail:]), true
	}
	const mark = "\n[… cut …]\n"
	for i, s := range sections {
		if len(s.Text) > limit {
			head := (limit - len(mark)) / 2
			tail := s.Text[len(s.Text)-head:] // a command's output ends with its verdict
			if s.Kind == "patch" {
				head, tail = 2*head, ""
			}
			sections[i].Text, cut = strings.ToValidUTF8(s.Text[:head]+mark+tail, ""), true
		}
	}
	return sections, cut
}
