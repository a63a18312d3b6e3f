package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/must"
)

// asCommand, when set, makes the test binary run as the troupe command.
const asCommand = "TEST_AS_TROUPE"

const keyVariable, storeVariable = environ.APIKey, environ.Store

func TestMain(m *testing.M) {
	harnesstest.Main()
	if os.Getenv(asCommand) != "" {
		main()
	}
	// The race detector would delay the exit of each subprocess by a second.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	_ = os.Unsetenv(keyVariable) // no test may reach a real model
	_ = os.Unsetenv(environ.BaseURL)
	_ = os.Unsetenv(storeVariable)
	state := must.Get(os.MkdirTemp("", "troupe-state-")) // batches keep a copy of their results there
	_ = os.Setenv("XDG_STATE_HOME", state)
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		_ = os.RemoveAll(state)
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}

// hostile sets the title, writes the clipboard and clears the screen.
const hostile = "a\x1b]0;title\x07\x1b]52;c;aGk=\x1b\\\u009b2J\rb"

// obedient obeys prompts of the form "VERB ARGUMENT", and echoes any other prompt.
var obedient = harnesstest.Register("obedient", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	switch verb, argument, _ := strings.Cut(t.Prompt, " "); verb {
	case "hold":
		t.Say("before")
		response := must.Get(http.Get(fmt.Sprint(argument, "?", os.Getpid())))
		_ = response.Body.Close()
		t.Say("after")
	case "recall":
		t.Say(strings.Join(t.History, "|"))
	case "tools":
		t.Say("Let me ", "look.")
		t.Tool("bash", `{"command":"ls"}`, func() string { return "one\ntwo" })
		t.Subagent(func(t *harnesstest.Turn) { t.Tool("grep", `{}`, func() string { return "hit" }); t.Say("aside") })
		t.Say("Two ", "files.")
	case "fail":
		t.Fail("AUTH", 401, "bad key")
	case "break":
		t.Fail("SERVER", 500, "out of order")
	case "broke":
		t.Fail("QUOTA", 402, "no balance")
	case "flaky": // it fails the first time
		if t.Say("trying"); os.Mkdir(argument, 0o700) == nil {
			t.Fail("SERVER", 500, "out of order")
		}
	case "spend": // 30 tokens, and then it holds
		t.Tool("bash", `{}`, func() string { return "" })
		t.Tool("bash", `{}`, func() string { _ = must.Get(http.Get(argument)).Body.Close(); return "" })
	case "hostile":
		t.Tool(hostile, hostile, func() string { return hostile })
		t.Say(strings.Split(hostile, "")...)
		t.Fail("X", 500, hostile)
	case "crash":
		fmt.Fprint(os.Stderr, hostile+" last words")
		os.Exit(3)
	default:
		t.Say(t.Prompt)
	}
}})

// onObedient appends the obedient runtime's command to a command line.
func onObedient(args ...string) []string {
	launch := obedient.Launch()
	return slices.Concat(args, []string{"--", launch.Command}, launch.Args)
}

// A hold blocks the runs of its prompt, "hold URL", until the test calls release.
type hold struct {
	prompt  string
	reached chan string // the pid of the runtime, for each arrival
	release func()
}

func newHold(t *testing.T) *hold {
	released := make(chan struct{})
	h := &hold{reached: make(chan string, 200), release: sync.OnceFunc(func() { close(released) })}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		h.reached <- r.URL.RawQuery
		<-released
	}))
	t.Cleanup(server.Close)
	t.Cleanup(h.release)
	h.prompt = "hold " + server.URL
	return h
}

// A transcript is output that a test can read while it is written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *transcript) await(t *testing.T, part string) {
	t.Helper()
	must.Eventually(t, func() bool { return strings.Contains(o.String(), part) })
}

// An invocation is a troupe command that runs inside the test's process.
type invocation struct {
	t              *testing.T
	stdout, stderr transcript
	signals        chan os.Signal
	code           chan int
}

func invokeOn(t *testing.T, stdin io.Reader, args ...string) *invocation {
	c := &invocation{t: t, signals: make(chan os.Signal, 2), code: make(chan int, 1)}
	go func() { c.code <- execute(args, stdin, &c.stdout, &c.stderr, c.signals) }()
	return c
}

func invoke(t *testing.T, args ...string) *invocation {
	return invokeOn(t, strings.NewReader(""), args...)
}

// exits waits for the command to end, and checks its exit code and its stderr.
func (c *invocation) exits(code int, says ...string) *invocation {
	c.t.Helper()
	if got := must.Receive(c.t, c.code); got != code {
		c.t.Fatalf("exit code %d, want %d; stderr:\n%s", got, code, &c.stderr)
	}
	must.Contain(c.t, c.stderr.String(), says...)
	return c
}

// interrupt sends the first Ctrl-C, and waits until the command has acknowledged it or has ended.
func (c *invocation) interrupt() {
	c.t.Helper()
	c.signals <- os.Interrupt
	must.Eventually(c.t, func() bool { return len(c.code) > 0 || strings.Contains(c.stderr.String(), "Ctrl-C again") })
}

func tempFile(t *testing.T, name string, lines ...string) string {
	path := filepath.Join(t.TempDir(), name)
	must.OK(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	return path
}

func TestWrongUsageExitsWithTwo(t *testing.T) {
	jobs, out := tempFile(t, "jobs", "a", "b"), filepath.Join(t.TempDir(), "out")
	for says, args := range map[string][]string{
		"unknown command":           {"walk"},
		"unknown flag":              {"run", "--api-key", "x"},
		"missing unit":              {"run", "--timeout", "5", "hi"},
		"--timeout is negative":     {"run", "--timeout", "-5s", "hi"},
		"prompt is empty":           {"run", "--fake"},
		"--session is empty":        {"run", "--fake", "--session", "", "hi"},
		"only printable ASCII":      {"run", "--fake", "--session", "会话", "hi"},
		"not both":                  onObedient("run", "--fake", "hi"),
		"--state-dir is not for":    {"run", "--fake", "--state-dir", "x", "hi"},
		"Workspace":                 {"run", "--fake", "--workspace", jobs, "hi"},
		"--runs-per-runtime":        {"run", "--fake", "--runs-per-runtime", "0", "hi"},
		"cannot launch":             {"batch", jobs, "--out", out, "--", out + "-missing"},
		"give one file":             {"batch", "--out", out},
		"give --out":                {"batch", jobs},
		"--parallel":                {"batch", jobs, "--out", out, "--parallel", "0"},
		"absent":                    {"batch", out + "-absent", "--out", out},
		"it is not empty":           {"batch", jobs, "--fake", "--out", jobs},
		"line 1 is not a result":    {"batch", jobs, "--fake", "--out", jobs, "--resume"},
		"either ids or --idle":      {"sessions", "rm"},
		keyVariable + " is not set": {"batch", jobs, "--out", out},
	} {
		t.Run(says, func(t *testing.T) {
			c := invoke(t, args...).exits(exitUsage, says)
			must.Equal(t, strings.Count(c.stderr.String(), says), 1)
			must.Equal(t, c.stdout.String(), "")
		})
	}
	must.Equal(t, string(must.Get(os.ReadFile(jobs))), "a\nb")
	must.Equal(t, string(must.Get(os.ReadFile(out))), "")
}

func TestAMissingKeyIsReportedBeforeAnythingIsMade(t *testing.T) {
	state := filepath.Join(t.TempDir(), "state")
	invoke(t, "run", "--state-dir", state, "hi").exits(exitUsage, keyVariable, "--fake")
	_, err := os.Stat(state)
	must.Is(t, err, os.ErrNotExist)
}

func TestSanitize(t *testing.T) {
	must.Equal(t, sanitize(hostile), `a\x1b]0;title\x07\x1b]52;c;aGk=\x1b\\x9b2Jb`)
	must.Equal(t, sanitize("\x9b2J\b\x7f"), "\uFFFD"+`2J\x08\x7f`)
	must.Equal(t, sanitize("你好\t👩‍🔬\r\n"), "你好\t👩‍🔬\n")
}

func TestVersion(t *testing.T) {
	must.Equal(t, invoke(t, "--version").exits(exitOK).stdout.String(), "troupe version "+version()+"\n")
}
