package bundled_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestNoToolHarmsTheOtherRuns(t *testing.T) {
	s := newSite(t)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	h := s.harness(harness.Config{MaxRunsPerRuntime: 128})
	var neighbours []<-chan harness.Outcome
	for range 63 {
		neighbours = append(neighbours, runtest.Begin(t.Context(), h, "!hold g"))
	}
	must.Eventually(t, func() bool { return s.Calls("!hold g") == len(neighbours) })
	runAll := func(n int, prompt, want string) {
		for _, outcome := range h.RunAll(must.Context(t), slices.Repeat([]string{prompt}, n)) {
			must.OK(t, outcome.Err)
			must.Contain(t, outcome.Result.FinalResponse, want)
		}
		must.Eventually(t, func() bool { return h.Stats().Runtimes[0].Runs == len(neighbours) })
	}

	t.Run("background commands end with their sessions", func(t *testing.T) {
		name := filepath.Join(s.workspace, "left")
		runAll(50, "!bash (exec -a "+name+" setsid sleep 400) &>/dev/null & (exec -a "+name+" sleep 400) &>/dev/null & echo started", "started")
		must.True(t, !must.Running(name), "a command outlived its session")
	})
	t.Run("large edits", func(t *testing.T) {
		chat := h.Session("")
		for name, content := range map[string]string{"csv": strings.Repeat("1,old,2\n", 20_000), "line": strings.Repeat("x", 35<<20) + "old"} {
			path := filepath.Join(s.workspace, name)
			must.OK(t, os.WriteFile(path, []byte(content), 0o600))
			runtest.Answer(t, chat, fmt.Sprintf(`!tool read {"file_path":%q,"limit":1}`, name))
			answer := runtest.Answer(t, chat, fmt.Sprintf(`!tool edit {"file_path":%q,"old_string":"old","new_string":"new","replace_all":true}`, name))
			must.True(t, string(must.Get(os.ReadFile(path))) == strings.ReplaceAll(content, "old", "new"), "%s was edited: %s", name, answer.FinalResponse)
		}
		must.OK(t, chat.Close(must.Context(t)))
	})
	t.Run("long output after the temporary folder was emptied", func(t *testing.T) {
		chat := h.Session("")
		runtest.Answer(t, chat, "!bash true")
		for _, path := range must.Get(filepath.Glob(temp + "/*")) {
			must.OK(t, os.RemoveAll(path))
		}
		must.Contain(t, runtest.Answer(t, chat, "!bash seq 100000").FinalResponse, "99999\n100000\n", "output truncated")
		must.OK(t, chat.Close(must.Context(t)))
	})
	t.Run("long output does not stay", func(t *testing.T) {
		runAll(20, "!bash yes | head -c 10000000", "output truncated")
		must.Equal(t, fmt.Sprint(must.Get(filepath.Glob(temp+"/*/*/*"))), "[]")
	})

	s.Gate("g").Open()
	for _, outcome := range neighbours {
		runtest.ExpectOutcome(t, outcome, "g")
	}
	must.Equal(t, h.Stats().Restarts, 0)
	for _, path := range must.Get(filepath.Glob("/proc/self/task/*/children")) {
		children, _ := os.ReadFile(path) // its thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			command, _ := os.ReadFile("/proc/" + child + "/comm")
			must.NotContain(t, string(command), "bash", "sleep", "yes")
		}
	}
}

func TestWideFanOutRunsFewCommandsAtOnce(t *testing.T) {
	limit := max(64, 16*runtime.GOMAXPROCS(0))
	runs := limit + 20
	for _, c := range []struct{ maxRuns, atOnce int }{{0, limit}, {runs + 1, runs}} {
		s := newSite(t)
		h := s.harness(harness.Config{MaxRunsPerRuntime: c.maxRuns})
		gate := filepath.Join(s.workspace, "gate")
		must.OK(t, syscall.Mkfifo(gate, 0o600))
		lines := must.Get(os.OpenFile(gate, os.O_RDWR, 0))
		t.Cleanup(func() { _ = lines.Close() })
		running := func() int { return len(must.Get(filepath.Glob(s.workspace + "/running-*"))) }

		var called atomic.Int64
		countCalls := harness.WithObserver(func(u harness.Update) {
			if _, ok := u.Notification.Event.ToolCall(); ok {
				called.Add(1)
			}
		})
		var outcomes []<-chan harness.Outcome
		for i := range runs {
			prompt := fmt.Sprintf("!bash : >running-%d; read -rN1 <gate; rm running-%[1]d; echo done", i)
			outcomes = append(outcomes, runtest.Begin(t.Context(), h, prompt, countCalls))
		}
		must.Eventually(t, func() bool { return int(called.Load()) == runs && running() >= c.atOnce })
		runtest.Expect(t, h, `!tool glob {"pattern":"nothing"}`, "No files found") // the other tools do not wait
		must.Equal(t, running(), c.atOnce)

		must.Get(lines.WriteString(strings.Repeat("x", runs)))
		for _, outcome := range outcomes {
			runtest.ExpectOutcome(t, outcome, "done\n")
		}
	}
}

func TestDaemonsLastAsLongAsTheirSession(t *testing.T) {
	for _, keep := range []bool{false, true} {
		s := newSite(t)
		h := s.harness(harness.Config{KeepDaemons: keep})
		name := filepath.Join(s.workspace, "daemon")
		running := func() bool { return must.Running(name) }
		chat := h.Session("")
		runtest.Answer(t, chat, "!bash mkfifo stop; (exec -a "+name+" cat stop) &>/dev/null &")
		must.Eventually(t, running)
		runtest.Answer(t, chat, "!say a later turn")
		must.True(t, running(), "the daemon outlasts a turn")
		must.OK(t, chat.Close(must.Context(t)))
		must.OK(t, h.Close())
		must.Equal(t, running(), keep)
		if keep {
			must.OK(t, os.WriteFile(filepath.Join(s.workspace, "stop"), nil, 0o600))
		}
	}
}
