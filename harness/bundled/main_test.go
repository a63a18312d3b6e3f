package bundled_test

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestMain(m *testing.M) {
	if os.Getenv("TEST_HOST_STATE") != "" {
		host()
	}
	goleak.VerifyTestMain(m)
}

// host is the program of [testEnv.startHost]. It prints the kind of error that its turn ends with.
func host() {
	ctx := context.Background()
	h := must.Get(harness.New(harness.Config{Launch: must.Get(bundled.Launch(ctx, bundled.Options{StateDir: os.Getenv("TEST_HOST_STATE")}))}))
	chat := h.Session("shared")
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			must.Get(0, chat.Steer(ctx, lines.Text()))
			fmt.Println("steered")
		}
	}()
	_, err := chat.Run(ctx, os.Getenv("TEST_HOST_PROMPT"))
	fmt.Println(harness.ErrorKind(err))
	os.Exit(0)
}

// A testEnv is a model, a state folder and a workspace that several harnesses can share.
type testEnv struct {
	*dshtest.Model
	t         *testing.T
	opts      bundled.Options
	workspace string
}

func newSite(t *testing.T) *testEnv {
	t.Helper()
	model := dshtest.NewModel()
	t.Cleanup(model.Close)
	return &testEnv{model, t, bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL}, t.TempDir()}
}

func (s *testEnv) harness(cfg harness.Config) *harness.Harness {
	s.t.Helper()
	launch, err := bundled.Launch(must.Context(s.t), s.opts)
	must.OK(s.t, err)
	launch.Dir = s.workspace
	cfg.Launch = launch
	h := must.Get(harness.New(cfg))
	s.t.Cleanup(func() { must.OK(s.t, h.Close()) })
	return h
}

// startHost starts another program on the site's state folder, and returns its output. It runs prompt as a turn of
// the session "shared". Each line that it reads steers that turn, and it prints "steered" once that is acknowledged.
func (s *testEnv) startHost(prompt string, env ...string) (cmd *exec.Cmd, stdin io.Writer, stdout *bufio.Reader) {
	s.t.Helper()
	cmd = exec.CommandContext(s.t.Context(), must.Get(os.Executable()))
	cmd.Dir, cmd.Stderr = s.workspace, os.Stderr
	cmd.Env = append(os.Environ(), "TEST_HOST_STATE="+s.opts.StateDir, "TEST_HOST_PROMPT="+prompt, "DEEPSEEK_API_KEY=test", "DEEPSEEK_BASE_URL="+s.URL)
	cmd.Env = append(cmd.Env, env...)
	stdin, stdout = must.Get(cmd.StdinPipe()), bufio.NewReader(must.Get(cmd.StdoutPipe()))
	must.OK(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() })
	return cmd, stdin, stdout
}

// callTools ends a reply with several tool calls.
func callTools(call *harnesstest.ModelCall, calls ...harnesstest.ModelToolCall) {
	for i, c := range calls {
		call.Send(toolCall(fmt.Sprintf(`"index":%d,"id":"call-%d-%[1]d","function":{"name":%[3]q,"arguments":%q}`, i, len(call.Messages), c.Name, cmp.Or(c.Arguments, "{}"))))
	}
	call.Finish("tool_calls")
}

// isSummary reports whether the model is asked to summarize the history.
func isSummary(call *harnesstest.ModelCall) bool {
	return strings.HasPrefix(call.Prompt(), "The conversation above is about to be replaced by a summary")
}

// action makes a tool that takes no arguments.
func action(name string, f func(context.Context) (string, error)) harness.Tool {
	return harness.NewTool(name, "", func(ctx context.Context, _ struct{}) (string, error) { return f(ctx) })
}

func with(tools ...harness.Tool) harness.RunOption {
	return harness.WithAgent(harness.Agent{Tools: tools})
}

// shown returns the messages that the conversation's next turn shows the model before its prompt.
func (s *testEnv) shown(chat *harness.Session, opts ...harness.RunOption) []harnesstest.ModelMessage {
	s.t.Helper()
	shown := make(chan []harnesstest.ModelMessage, 1)
	s.Handle("!show", func(call *harnesstest.ModelCall) {
		shown <- slices.DeleteFunc(call.Messages[:len(call.Messages)-1], func(m harnesstest.ModelMessage) bool { return m.Role == "system" })
		call.Say("seen")
	})
	runtest.Answer(s.t, chat, "!show", opts...)
	return must.Receive(s.t, shown)
}
