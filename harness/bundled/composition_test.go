package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func TestToolsAndSandbox(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, ".env"), []byte("DSH_CORDIS_CONFIG=/nowhere\nFROM_DOTENV=1\n"), 0o600))
	outside := must.Get(os.MkdirTemp(must.Get(os.UserCacheDir()), "troupe-test-")) //nolint:usetesting // tools may write to the temporary folder
	t.Cleanup(func() { must.OK(t, os.RemoveAll(outside)) })
	must.OK(t, os.WriteFile(filepath.Join(outside, "readable"), []byte("plain"), 0o600))
	h := s.harness(harness.Config{ReasoningEffort: "low"})

	chat := h.Session("")
	runtest.Answer(t, chat, `!tool write {"file_path":"a.txt","content":"old"}`)
	runtest.Answer(t, chat, `!tool edit {"file_path":"a.txt","old_string":"old","new_string":"new"}`)
	must.Contain(t, runtest.Answer(t, chat, `!tool read {"file_path":"a.txt"}`).FinalResponse, "new")
	runtest.Expect(t, chat, "!bash cat a.txt", "new")
	runtest.Expect(t, h, "!bash echo [$FROM_DOTENV$DEEPSEEK_API_KEY]", "[]\n")
	runtest.Expect(t, h, "!effort", "low")

	runtest.Answer(t, h, fmt.Sprintf("!bash echo x > %s/by-bash", outside))
	runtest.Answer(t, h, fmt.Sprintf(`!tool write {"file_path":"%s/by-tool","content":"x"}`, outside))
	must.Equal(t, len(must.Get(os.ReadDir(outside))), 1)

	// As the docs say, the sandbox allows reads, the network and writes to the temporary folder.
	runtest.Expect(t, h, "!bash cat "+outside+"/readable", "plain")
	runtest.Expect(t, h, "!bash exec 3<>/dev/tcp/"+strings.Replace(strings.TrimPrefix(s.URL, "http://"), ":", "/", 1)+" && echo connected", "connected\n")
	runtest.Expect(t, h, "!bash f=$(mktemp) && rm $f && echo wrote", "wrote\n")

	own := t.TempDir()
	runtest.Expect(t, h, "!bash pwd", own+"\n", harness.WithWorkingDir(own))
	must.Contain(t, runtest.Failure(t, chat, "!bash pwd", harness.WithWorkingDir(own)).Error(), "cannot move")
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
		must.Equal(t, len(s.logs()), 1)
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

func TestApprovalsAndAMissingKeyFail(t *testing.T) {
	s := newSite(t)

	asking := s.harness(harness.Config{OnApproval: func(context.Context, harness.Approval) (bool, error) { return true, nil }})
	must.Is(t, asking.Start(must.Context(t)), errors.ErrUnsupported)

	t.Setenv("DEEPSEEK_API_KEY", "")
	s.opts.APIKey = ""
	must.As[*harness.TurnError](t, runtest.Failure(t, s.harness(harness.Config{}), "!say x"))
	must.Equal(t, s.Calls("!say x"), 0)
}
