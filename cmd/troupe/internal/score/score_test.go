package score

import (
	"fmt"
	"math"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/internal/must"
)

// summarize takes a string for each task, with a character for each repeat: P passed, F failed its check,
// and E ended with an error before it. A digit passed with that score.
func summarize(tasks ...string) *Summary {
	var rows []*batch.Row
	for task, repeats := range tasks {
		for i, outcome := range repeats {
			row := &batch.Row{ID: jobs.TextID(fmt.Sprintf("t#%d#%d", task, i+1)), Repeat: i + 1, Settings: batch.Settings{batch.SettingCheck: "x"}}
			switch outcome {
			case 'E':
				row.Error = "no"
			case 'P', 'F':
				row.Check = &isolate.Result{Passed: outcome == 'P'}
			default:
				row.Check = &isolate.Result{Passed: true, Score: new(float64(outcome - '0'))}
			}
			rows = append(rows, row)
		}
	}
	return Summarize(rows)
}

func near(t *testing.T, got, want float64) {
	t.Helper()
	must.True(t, math.Abs(got-want) < 5e-4, "got %v, want %v", got, want)
}

func TestATasksRepeatsAreOneCluster(t *testing.T) {
	s := summarize("PPPP", "PPFF", "PFFE", "FFFF") // the rates 1, 1/2, 1/4 and 0 have the variance 35/192
	must.Equal(t, len(s.Tasks), 4)
	must.Equal(t, s.Tasks[2].ID, "t#2")
	must.Equal(t, s.Tasks[2].Errors, 1)
	near(t, *s.PassRate, 7.0/16)
	near(t, *s.Stderr, math.Sqrt(35.0/192/4))

	// Repeats that all agree add no information.
	near(t, *summarize("P", "F", "P", "P").Stderr, 0.25)
	near(t, *summarize("PPP", "FFF", "PPP", "PPP").Stderr, 0.25)

	uneven := summarize("PPP", "F", "PF") // the residuals are 1, -2/3 and -1/3
	near(t, *uneven.PassRate, 4.0/6)
	near(t, *uneven.Stderr, math.Sqrt(14.0/9*3/2)/6)
	must.Equal(t, summarize("PFPF").Stderr, nil)
}

func TestPassAtK(t *testing.T) {
	s := summarize("PPPFFFFFFF")
	must.Equal(t, len(s.PassAt), 10)
	for k, want := range map[int]float64{1: 0.3, 2: 1 - 21.0/45, 5: 1 - 21.0/252, 7: 1 - 1.0/120, 8: 1, 10: 1} {
		near(t, s.PassAt[k], want)
	}
	s = summarize("PFFF", "FE", "PPF")
	must.Equal(t, len(s.PassAt), 2)
	near(t, s.PassAt[1], (1.0/4+0+2.0/3)/3)
	near(t, s.PassAt[2], (0.5+0+1)/3)
}

func TestTheMeanScoreIsOfTheJobsThatHaveOne(t *testing.T) {
	s := summarize("13", "57", "EF")
	must.Equal(t, s.Scored, 4)
	near(t, *s.MeanScore, 4)
	near(t, *s.ScoreStderr, 2)
	must.Equal(t, s.Tasks[2].MeanScore, nil)
}

func TestJobsWithoutACheckHaveNoPassRate(t *testing.T) {
	s := Summarize([]*batch.Row{{ID: jobs.TextID("a#1")}, {ID: jobs.TextID("a#2")}})
	must.Equal(t, len(s.Tasks), 2)
	must.Equal(t, s.PassRate, nil)
	must.Equal(t, len(s.PassAt), 0)
}

func TestThePairedDifference(t *testing.T) {
	passRate := func(t *Task) *float64 { return t.PassRate }
	before := summarize("FF", "PF", "PP", "PP", "FF")
	d := Compare(before, summarize("PP", "PP", "PP", "PF"), passRate) // the changes 1, 1/2, 0 and -1/2 have the variance 5/12
	must.Equal(t, d.Tasks, 4)
	near(t, d.Mean, 0.25)
	near(t, *d.Margin, 3.1824*math.Sqrt(5.0/12/4))
	must.Equal(t, Compare(before, summarize("P"), passRate).Margin, nil)
	must.Equal(t, Compare(before, summarize(), passRate), nil)
	for degrees, want := range map[int]float64{1: 12.706, 5: 2.5706, 10: 2.2281, 30: 2.0423, 1000: 1.9623} {
		near(t, studentT(degrees), want)
	}
}
