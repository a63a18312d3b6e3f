package bundled_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// The runtime itself checks only the lines that it edits, and not the code around them.
func TestInternalsWereCheckedAgainstThePinnedVersions(t *testing.T) {
	var manifest struct{ Dependencies map[string]string }
	must.OK(t, json.Unmarshal(must.Get(os.ReadFile("runtime/package.json")), &manifest))
	const dsh = "0.1.0-rc.8"
	for name, checked := range map[string]string{"cordis": "4.0.4", "dsh-agent-loop": dsh, "dsh-llm": dsh, "dsh-session": dsh, "dsh-token-meter": dsh} {
		pinned := manifest.Dependencies["@deepseek-ai/"+name]
		must.True(t, pinned == checked, "check runtime/internals.js against %s %s, and then change this test", name, pinned)
	}
}

// The probe uses what internals.js changes, and says what it saw when the agent calls it.
const probePlugin = `
export const inject = ['tools', 'systemPrompt'];
export function apply(ctx) {
  const heard = new Map();
  ctx.on('agent/created', ({ agent }) => {
    heard.set(agent, new Set());
    agent.ctx.on('session/event', (session) => heard.get(agent).add(session.id));
    agent.ctx.on('session/event', async () => { throw new Error('a listener that fails harms no run'); });
  });
  ctx.systemPrompt.context({ name: 'probe', order: 0, text: 'a fact of the probe' });
  const useMissingService = () => { try { return ctx.nothing; } catch (error) { return error.stack.split('\n').slice(0, 2).join().replace(/\(.*/, ''); } };
  ctx.tools.register({
    name: 'probe', description: '', parameters: { type: 'object' },
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
    execute: (args, { agent }) => [
      useMissingService(), agent.runtimeContext.retained?.text.includes('a fact of the probe'), ...heard.get(agent), Object.keys(args), args.polluted,
      Object.isFrozen(agent.session.events.at(-1).data), Object.isFrozen(agent.session.deriveMessages()[0].content[0]),
    ].join('|'),
  });
}`

func TestInternalsChangeNoResult(t *testing.T) {
	s := newSite(t)
	plugin := filepath.Join(t.TempDir(), "probe.mjs")
	must.OK(t, os.WriteFile(plugin, []byte(probePlugin), 0o600))
	s.compose("cordis.yml", func(text string) string { return text + fmt.Sprintf("- { id: probe, name: %q }\n", plugin) })
	h := s.harness(harness.Config{})

	const prompt = `!tool probe {"__proto__":{"polluted":1}}`
	for _, id := range []string{"a", "b", "a"} {
		runtest.Expect(t, h.Session(id), prompt, `Error: cannot get property "nothing" without inject,    at useMissingService |true|`+id+"|__proto__||true|true")
	}
}

func TestDeltasAreMergedButNotHeldByAStall(t *testing.T) {
	s := newSite(t)
	words, seen := slices.Repeat([]string{"word "}, 2000), make(chan struct{})
	whole := strings.Join(words, "")
	s.Handle("!stall", func(call *harnesstest.ModelCall) {
		call.Stream(words...)
		select {
		case <-seen:
			call.Say("and ", "more")
		case <-call.Context().Done():
		}
	})
	var texts []string
	res := runtest.Answer(t, s.harness(harness.Config{}), "!stall", harness.WithObserver(func(u harness.Update) {
		if u.Text != "" {
			if texts = append(texts, u.Text); strings.Join(texts, "") == whole {
				close(seen)
			}
		}
	}))
	must.Equal(t, texts[0], "word ")
	must.True(t, len(texts) < len(words)/2, "%d deltas came as %d", len(words), len(texts))
	must.Equal(t, strings.Join(texts, ""), whole+"and more")
	must.Equal(t, res.FinalResponse, whole+"and more")
}

func TestUnwatchedDeltasStillJoinToTheMessage(t *testing.T) {
	res := runtest.Answer(t, newSite(t).harness(harness.Config{}), "!say one two three")
	var joined strings.Builder
	for _, event := range res.Events {
		if chunk, _ := event.Chunk(); event.Type == wire.EventAssistantChunk && chunk.Type == "text-delta" {
			joined.WriteString(chunk.Text)
		}
	}
	must.Equal(t, joined.String(), "one two three")
}

func TestAWideFanOutNeedsNoSetting(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	must.OK(t, h.Start(must.Context(t)))
	must.Equal(t, len(h.Stats().Runtimes), 1)

	width := min(h.Capacity(), 1001) // one more than a process holds, if the machine allows
	outcomes := make(chan []harness.Outcome)
	go func() { outcomes <- h.RunAll(t.Context(), slices.Repeat([]string{"!hold g"}, width)) }()
	must.Eventually(t, func() bool { return s.Calls("!hold g") == width })
	must.Equal(t, len(h.Stats().Runtimes), (width+999)/1000)
	s.Gate("g").Open()
	for _, o := range must.Receive(t, outcomes) {
		must.OK(t, o.Err)
		must.Equal(t, o.Result.FinalResponse, "g")
	}
}

func TestACancelKeepsTextThatWasHeld(t *testing.T) {
	s := newSite(t)
	// The body is read further only once its text has been decoded.
	decoded := make(chan struct{})
	client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		body := io.MultiReader(strings.NewReader(`data: {"choices":[{"delta":{"content":"partial"}}]}`+"\n\n"), reader(func([]byte) (int, error) {
			close(decoded)
			<-t.Context().Done() // and not the call's, whose end would send the text too
			return 0, io.EOF
		}))
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, r.Body.Close()
	})}
	chat := s.harness(harness.Config{Endpoint: harness.Endpoint{HTTPClient: client}}).Session("chat")
	ctx, cancel := context.WithCancel(t.Context())
	outcome := runtest.Begin(ctx, chat, "hello")
	must.Receive(t, decoded)
	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
	must.OK(t, chat.Close(must.Context(t)))
	history := must.Get(chat.History(must.Context(t)))
	must.Equal(t, history[len(history)-1].Text, "partial")
}

// A transport may first make a request of its own under the call's context, such as for a token.
func TestARequestKeepsItsBodyUntilItIsSent(t *testing.T) {
	s, transport := newSite(t), new(http.Transport)
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		response, err := transport.RoundTrip(must.Get(http.NewRequestWithContext(r.Context(), http.MethodGet, s.URL, nil)))
		if err = cmp.Or(err, response.Body.Close()); err != nil {
			return nil, err
		}
		return transport.RoundTrip(r)
	})}
	runtest.Expect(t, s.harness(harness.Config{Endpoint: harness.Endpoint{HTTPClient: client}}), "!say hi", "hi")
}

type (
	roundTripper func(*http.Request) (*http.Response, error)
	reader       func([]byte) (int, error)
)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
func (f reader) Read(p []byte) (int, error)                              { return f(p) }

func TestCompiledCodeIsCachedInTheInstallation(t *testing.T) {
	s := newSite(t)
	runtest.Expect(t, s.harness(harness.Config{NoSandbox: true}), "!bash env | grep -c NODE_COMPILE_CACHE; true", "0\n")
	dir := must.Get(bundled.Install(must.Context(t), s.opts))
	must.True(t, len(must.Get(filepath.Glob(filepath.Join(dir, "compile-cache", "*", "*")))) > 0, "nothing was cached")
}
