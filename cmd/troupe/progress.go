package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
)

const (
	lineInterval = 10 * time.Second // between lines of progress, where there is no terminal
	barInterval  = 150 * time.Millisecond
	barWidth     = 20
)

// showProgress shows the status of running until hide is called: as a bar on a terminal, and otherwise in
// occasional lines. It draws a bar only if allowed, since that overwrites any other program's output.
func showProgress(out *console, running *batch.Batch, local *harness.Harness, allowBar bool) (hide func()) {
	// On Windows, only the Windows Terminal is sure to know the bar's escape sequences.
	asBar := allowBar && isTerminal(out.raw) && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
	interval := lineInterval
	if asBar {
		interval = barInterval
	}
	hidden := make(chan struct{})
	go func() {
		for {
			select {
			case <-time.After(interval):
			case <-hidden:
				return
			}
			s := running.Status()
			if done := barWidth * (s.Succeeded + s.Failed) / s.Total; asBar {
				bar := "[" + strings.Repeat("=", done) + strings.Repeat("-", barWidth-done) + "] "
				out.setFooter(bar+describePace(s), describeCost(s, local), describeRunning(s), describeWaiting(s))
			} else {
				out.printf("%s", strings.TrimSuffix(describePace(s)+", "+describeCost(s, local)+"; "+describeRunning(s)+"; "+describeWaiting(s), "; "))
			}
		}
	}()
	return func() {
		if hidden <- struct{}{}; asBar { // the send waits until nothing is being drawn
			out.setFooter()
		}
	}
}

// describePace counts the jobs that have ended, and says how fast.
func describePace(s batch.Status) string {
	done, pace := s.Succeeded+s.Failed, "-/s, - left"
	if done > 0 {
		rate, unit := float64(done)/s.Elapsed.Seconds(), "s"
		if rate < 1 {
			rate, unit = rate*60, "min"
		}
		left := s.Elapsed / time.Duration(done) * time.Duration(s.Total-done)
		pace = fmt.Sprintf("%.1f/%s, %v left", rate, unit, left.Round(time.Second))
	}
	if s.Passed+s.FailedCheck > 0 {
		pace += fmt.Sprintf(", %d passed", s.Passed)
	}
	return fmt.Sprintf("%d/%d, %s, %d failed", done, s.Total, pace, s.Failed+s.FailedCheck)
}

func describeRunning(s batch.Status) string {
	text := fmt.Sprintf("%d running", s.Running)
	if s.Queued > 0 {
		text = fmt.Sprintf("%d waiting for a node, %s", s.Queued, text)
	}
	if s.Running > 0 {
		text += fmt.Sprintf(", longest %v: job %s", s.LongestFor.Round(time.Second), oneLine(s.Longest.String()))
	}
	return text
}

func describeWaiting(s batch.Status) string {
	if s.Waiting == 0 {
		return ""
	}
	why := cmp.Or(s.Wait.Code, "paced")
	if s.Wait.Status != 0 {
		why = fmt.Sprint("HTTP ", s.Wait.Status)
	}
	return fmt.Sprintf("%d waiting for the provider (%s)", s.Waiting, oneLine(why))
}

// describeCost also counts the restarts of local, unless that is nil.
func describeCost(s batch.Status, local *harness.Harness) string {
	if local == nil {
		return describeSpending(s.Spent)
	}
	return describeSpending(s.Spent) + ", " + plural(local.Stats().Restarts, "restart")
}

// describeEnd says what has become of all jobs, of which the batch had to run s.Total.
func describeEnd(s batch.Status, all int) string {
	text := fmt.Sprintf("%d succeeded, %d failed", s.Succeeded, s.Failed)
	if left := s.Total - s.Succeeded - s.Failed; left > 0 {
		text += fmt.Sprintf(", %d not started", left)
	}
	if all > s.Total {
		text += fmt.Sprintf(", %d done earlier", all-s.Total)
	}
	return fmt.Sprintf("%s in %v", text, s.Elapsed.Round(100*time.Millisecond))
}

func describeSpending(s batch.Spending) string {
	tokens := plural(s.Usage.Total(), "token")
	if s.Cost == nil {
		return tokens
	}
	decimals := 2
	if 0 < *s.Cost && *s.Cost < 1 {
		decimals -= int(math.Floor(math.Log10(*s.Cost))) // for three digits
	}
	return fmt.Sprintf("%s, cost %.*f", tokens, decimals, *s.Cost)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
