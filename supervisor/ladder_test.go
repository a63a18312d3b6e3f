package supervisor_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/supervisor"
)

func TestLadder(t *testing.T) {
	const (
		stop    = supervisor.StopWanted
		closed  = supervisor.PipeClosed
		over    = supervisor.GraceOver
		refused = supervisor.ShutdownRefused
		exited  = supervisor.Exited
	)
	for name, test := range map[string]struct {
		goos   string
		events []supervisor.Event
		want   string
	}{
		"every rung":             {"linux", []supervisor.Event{stop, over, over, over, over, over}, "shutdown 4s|eof 2s|sigterm 3s|sigkill 10s|stuck|-"},
		"no SIGTERM on Windows":  {"windows", []supervisor.Event{stop, over, over}, "shutdown 4s|eof 2s|sigkill 10s"},
		"a closed pipe waits":    {"linux", []supervisor.Event{closed, stop, closed, over}, " 1s|-|-|shutdown 4s"},
		"a refusal does not":     {"linux", []supervisor.Event{stop, refused}, "shutdown 4s|eof 2s"},
		"a late refusal is void": {"linux", []supervisor.Event{stop, over, refused}, "shutdown 4s|eof 2s|-"},
		"nothing after the exit": {"linux", []supervisor.Event{exited, stop, closed, over}, "-|-|-|-"},
	} {
		t.Run(name, func(t *testing.T) {
			ladder := supervisor.NewLadder(test.goos, 4*time.Second, 2*time.Second, 3*time.Second)
			var steps []string
			for _, event := range test.events {
				switch step := ladder.Next(event); {
				case step.Stuck:
					steps = append(steps, "stuck")
				case step == supervisor.Step{}:
					steps = append(steps, "-")
				default:
					steps = append(steps, fmt.Sprint(step.Rung, " ", step.Grace))
				}
			}
			must.Equal(t, strings.Join(steps, "|"), test.want)
		})
	}
}
