package bundled_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func TestTools(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, ".env"), []byte("DSH_CORDIS_CONFIG=/nowhere\nFROM_DOTENV=1\n"), 0o600))
	h := s.harness(harness.Config{ReasoningEffort: "low"})

	chat := h.Session("")
	runtest.Answer(t, chat, `!tool write {"file_path":"a.txt","content":"old"}`)
	runtest.Answer(t, chat, `!tool edit {"file_path":"a.txt","old_string":"old","new_string":"new"}`)
	must.Contain(t, runtest.Answer(t, chat, `!tool read {"file_path":"a.txt"}`).FinalResponse, "new")
	runtest.Expect(t, chat, "!bash cat a.txt", "new")
	runtest.Expect(t, h, "!bash echo [$FROM_DOTENV$DEEPSEEK_API_KEY]", "[]\n")
	runtest.Expect(t, h, "!effort", "low")

	must.Contain(t, runtest.Answer(t, h, `!tool bash {"command":7}`).FinalResponse, "invalid arguments")
	must.Contain(t, runtest.Answer(t, h, `!tool bash {"command":"echo out; sleep 600","description":"d","timeoutMs":500}`).FinalResponse, "[timed out after 500ms]")
	runtest.Expect(t, h, "!bash echo out; echo err >&2; exit 3", "out\n[stderr]\nerr\n[exit code: 3]")
	s.Handle("!offer", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
	must.NotContain(t, runtest.Answer(t, h, "!offer").FinalResponse, "sandbox_permissions")

	own := t.TempDir()
	runtest.Expect(t, h, "!bash pwd", own+"\n", harness.WithWorkingDir(own))
	must.Is(t, runtest.Failure(t, h, "!bash pwd", harness.WithWorkingDir(s.opts.StateDir)), harness.ErrInvalid)
}

func (s *testEnv) compose(base string, edit func(string) string) {
	s.opts.Composition = filepath.Join(s.t.TempDir(), "own.yml")
	content := edit(string(must.Get(os.ReadFile(filepath.Join("runtime", base)))))
	must.OK(s.t, os.WriteFile(s.opts.Composition, []byte(content), 0o600))
}

func TestOwnComposition(t *testing.T) {
	t.Run("stock, as Windows saves it", func(t *testing.T) {
		s := newSite(t)
		s.compose("stock.yml", func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") })
		runtest.Expect(t, s.harness(harness.Config{}).Session("chat"), "!say once", "once")
		must.Equal(t, s.Calls("!say once"), 1)
		must.Contain(t, s.log("chat"), "once")
	})
	t.Run("broken", func(t *testing.T) {
		s := newSite(t)
		s.compose("cordis.yml", func(text string) string { return text + "- { id: x, name: no-such-plugin }\n" })
		err := s.harness(harness.Config{Restart: harness.RestartPolicy{Attempts: 1}}).Start(must.Context(t))
		must.Contain(t, must.As[*harness.TransportClosedError](t, err).Stderr, "no-such-plugin")
	})
	t.Run("compaction's tokens are counted", func(t *testing.T) {
		s := newSite(t)
		s.compose("cordis.yml", strings.NewReplacer("dsh-compaction-basic'", "dsh-compaction-basic', config: { thresholdRatio: 0.005, retainTokens: 10 }").Replace)
		chat := s.harness(harness.Config{}).Session("")
		runtest.Answer(t, chat, "!say short")
		runtest.Answer(t, chat, strings.Repeat("filler ", 5000))
		result := must.Get(chat.Run(must.Context(t), "!say after"))
		calls := map[string]int{}
		for _, event := range result.Events {
			calls[event.Type]++
		}
		must.Equal(t, calls[wire.EventCompaction], 1)
		must.Equal(t, result.Usage.Total(), 30)
	})
}

func TestMissingKeyFails(t *testing.T) {
	s := newSite(t)

	t.Setenv("DEEPSEEK_API_KEY", "")
	s.opts.APIKey = ""
	must.As[*harness.TurnError](t, runtest.Failure(t, s.harness(harness.Config{}), "!say x"))
	must.Equal(t, s.Calls("!say x"), 0)
}
