package main

import (
	"io"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
)

const (
	lineInterval  = 10 * time.Second // between lines of progress, where there is no terminal
	shownFailures = 10               // the rest are only in the results
)

// A progress counts finished jobs, and shows the counts: as a bar on a terminal, and otherwise in occasional lines.
type progress struct {
	out     *console
	batch   *batch.Batch
	local   *harness.Harness // nil on a cluster
	began   time.Time
	advance func()
	hide    func()

	mu    sync.Mutex
	count *batchCounts
}

// showProgress shows the progress of running. It draws a bar only if allowed, since that overwrites any other program's output.
func showProgress(out *console, count *batchCounts, running *batch.Batch, local *harness.Harness, allowBar bool) *progress {
	p := &progress{out: out, count: count, batch: running, local: local, began: time.Now()}
	if allowBar && isTerminal(out.raw) {
		p.showBar()
	} else {
		p.showLines()
	}
	return p
}

func (p *progress) showBar() {
	screen := mpb.New(mpb.WithOutput(p.out.raw))
	// Lines have no total yet, so that they stay until they are hidden. Each starts
	// with "\r", because the echo of Ctrl-C moves the cursor without the screen knowing.
	addLine := func(style mpb.BarFillerBuilder, text func(batchCounts) string) *mpb.Bar {
		figures := decor.Any(func(decor.Statistics) string { return text(p.snapshot()) })
		return screen.New(0, style, mpb.BarFillerTrim(), mpb.PrependDecorators(decor.Name("\r")), mpb.AppendDecorators(figures))
	}
	bar := addLine(mpb.BarStyle(), func(c batchCounts) string { return " " + c.progress() })
	bar.SetTotal(int64(p.snapshot().total), false)
	lines := []*mpb.Bar{bar}
	for _, text := range []func(batchCounts) string{batchCounts.cost, batchCounts.running, batchCounts.waiting} {
		lines = append(lines, addLine(mpb.NopStyle(), text))
	}
	p.out.redirect(func() io.Writer { return aboveBar{screen} })
	p.advance = bar.Increment
	p.hide = func() {
		p.out.redirect(func() io.Writer {
			for _, line := range lines {
				line.Abort(true)
			}
			screen.Wait()
			return p.out.raw
		})
	}
}

// aboveBar clears the terminal's line before each write, for the same echo.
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
				count := p.snapshot()
				p.out.printf("%s", strings.TrimSuffix(count.progress()+", "+count.cost()+"; "+count.running()+"; "+count.waiting(), "; "))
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
	p.count.checks.Add(&row)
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
	if p.local != nil {
		restarts = p.local.Stats().Restarts
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count.Status, p.count.restarts, p.count.elapsed = p.batch.Status(), restarts, time.Since(p.began)
	return *p.count
}

// stop ends the display, and updates the counts one last time.
func (p *progress) stop() {
	p.hide()
	p.snapshot()
}
