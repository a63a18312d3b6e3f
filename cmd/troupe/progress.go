package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

const (
	lineInterval  = 10 * time.Second // between lines of progress, where there is no terminal
	shownFailures = 10               // the rest are only in the results
)

// A batchCounts value records a batch's progress.
type batchCounts struct {
	total   int // jobs to run
	earlier int // jobs that had succeeded before

	succeeded, failed, tokens, restarts int
	elapsed                             time.Duration
}

func (t batchCounts) done() int { return t.succeeded + t.failed }

func (t batchCounts) String() string {
	pace := "-/s, - left"
	if t.done() > 0 && t.elapsed > 0 {
		perJob := t.elapsed / time.Duration(t.done())
		rate, unit := float64(t.done())/t.elapsed.Seconds(), "s"
		if rate < 1 {
			rate, unit = rate*60, "min"
		}
		pace = fmt.Sprintf("%.1f/%s, %v left", rate, unit, (perJob * time.Duration(t.total-t.done())).Round(time.Second))
	}
	return fmt.Sprintf("%d/%d, %s, %d failed, %s", t.done(), t.total, pace, t.failed, t.cost())
}

func (t batchCounts) cost() string {
	cost := plural(t.tokens, "token")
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

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// A progress counts finished jobs, and shows the counts: as a bar on a terminal, and otherwise in occasional lines.
type progress struct {
	out      *console
	restarts func() int // nil if they are not known
	began    time.Time
	advance  func()
	hide     func()

	mu    sync.Mutex
	count *batchCounts
}

func showProgress(out *console, count *batchCounts, restarts func() int) *progress {
	p := &progress{out: out, count: count, restarts: restarts, began: time.Now()}
	if isTerminal(out.raw) {
		p.showBar()
	} else {
		p.showLines()
	}
	return p
}

func (p *progress) showBar() {
	screen := mpb.New(mpb.WithOutput(p.out.raw))
	text := decor.Any(func(decor.Statistics) string { return p.snapshot().String() })
	bar := screen.AddBar(0, mpb.AppendDecorators(text)) // no total yet, so that the bar stays until it is hidden
	bar.SetTotal(int64(p.snapshot().total), false)
	p.out.redirect(func() io.Writer { return aboveBar{screen} })
	p.advance = bar.Increment
	p.hide = func() {
		p.out.redirect(func() io.Writer {
			bar.Abort(true)
			screen.Wait()
			return p.out.raw
		})
	}
}

// aboveBar clears the terminal's line before each write, because the echo of Ctrl-C moves the cursor without the bar knowing.
type aboveBar struct{ screen io.Writer }

func (w aboveBar) Write(line []byte) (int, error) {
	_, err := w.screen.Write(append([]byte("\r\x1b[K"), line...))
	return len(line), err
}

func (p *progress) showLines() {
	hidden := make(chan struct{})
	var printer sync.WaitGroup
	printer.Go(func() {
		for {
			select {
			case <-time.After(lineInterval):
				p.out.printf("%v", p.snapshot())
			case <-hidden:
				return
			}
		}
	})
	p.advance = func() {}
	p.hide = func() {
		close(hidden)
		printer.Wait()
	}
}

func (p *progress) add(row batch.Row) {
	p.mu.Lock()
	p.count.tokens += row.Usage.Total()
	if row.Error == "" {
		p.count.succeeded++
	} else {
		p.count.failed++
	}
	failed := p.count.failed
	p.mu.Unlock()

	p.advance()
	switch {
	case row.Error == "":
	case failed <= shownFailures:
		p.out.printf("job %s failed: %s", oneLine(row.ID.String()), oneLine(row.Error))
	case failed == shownFailures+1:
		p.out.printf("more jobs failed: see the results")
	}
}

// snapshot brings the counts up to date, and returns a copy.
func (p *progress) snapshot() batchCounts {
	restarts := -1
	if p.restarts != nil {
		restarts = p.restarts()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count.restarts, p.count.elapsed = restarts, time.Since(p.began)
	return *p.count
}

// stop ends the display, and updates the counts one last time.
func (p *progress) stop() {
	p.hide()
	p.snapshot()
}
