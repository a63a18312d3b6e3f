package bundled_test

import (
	"context"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

const pngStart = "\x89PNG\r\n\x1a\n"

// picture returns an image that holds its name. It is said to be a JPEG file, as files often are.
func picture(name string) harness.Block { return harness.Image("image/jpeg", []byte(pngStart+name)) }

func pictures(names ...string) harness.RunOption {
	var blocks []harness.Block
	for _, name := range names {
		blocks = append(blocks, picture(name))
	}
	return harness.WithBlocks(blocks...)
}

// namesOf returns the names of the pictures in messages.
func namesOf(messages []harnesstest.ModelMessage) (names []string) {
	for _, m := range messages {
		for _, url := range m.Images {
			file := must.Get(base64.StdEncoding.DecodeString(strings.TrimPrefix(url, "data:image/png;base64,")))
			names = append(names, strings.TrimRight(strings.TrimPrefix(string(file), pngStart), "\x00"))
		}
	}
	return names
}

// lookingSite has a model that answers "!look" with the names of the pictures that it sees, and "!shoot" likewise after a call of camera.
func lookingSite(t *testing.T) *testEnv {
	t.Helper()
	s := newSite(t)
	look := func(call *harnesstest.ModelCall) { call.Say("sees " + strings.Join(namesOf(call.Messages), " ")) }
	s.Handle("!look", look)
	s.Handle("!shoot", func(call *harnesstest.ModelCall) {
		if len(call.ToolResults()) == 0 {
			call.CallTool("camera", "{}")
		} else {
			look(call)
		}
	})
	return s
}

func camera(blocks ...harness.Block) harness.Tool {
	return harness.NewTool("camera", "", func(context.Context, struct{}) ([]harness.Block, error) { return blocks, nil })
}

func TestImagesSurviveAResume(t *testing.T) {
	s := lookingSite(t)
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "no extension"), []byte(pngStart+"file"), 0o600))
	agent := with(camera(harness.Text("click"), picture("tool"), harness.Image("image/svg+xml", []byte("<svg/>"))), harness.Read)
	first := s.harness(harness.Config{})
	runtest.Expect(t, first.Session("chat"), "!look", "sees prompt", agent, pictures("prompt"))
	runtest.Expect(t, first.Session("chat"), "!shoot", "sees prompt tool", agent)
	runtest.Answer(t, first.Session("chat"), `!tool read {"file_path":"no extension"}`, agent)
	must.OK(t, first.Close())

	chat := s.harness(harness.Config{}).Session("chat")
	runtest.Expect(t, chat, "!look", "sees prompt tool file", agent)
	result := must.Get(chat.History(t.Context()))[4]
	must.Contain(t, result.Text, "click", "left out", "image/svg+xml")
	must.Equal(t, result.IsError, false)
}

func TestRefusedImageRuinsNoLaterTurn(t *testing.T) {
	for name, refuse := range map[string]func(*harnesstest.ModelCall){
		"400":       func(call *harnesstest.ModelCall) { call.Fail(400, "unknown variant") },
		"413":       func(call *harnesstest.ModelCall) { call.Fail(413, "too large") },
		"llama.cpp": func(call *harnesstest.ModelCall) { call.Fail(500, "image input is not supported") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := lookingSite(t)
			s.Intercept(func(call *harnesstest.ModelCall) bool {
				isBad := slices.Contains(namesOf(call.Messages), "bad")
				if isBad {
					refuse(call)
				}
				return isBad
			})
			agent, h := with(camera(picture("bad"))), s.harness(harness.Config{})
			must.As[*harness.TurnError](t, runtest.Failure(t, h.Session("chat"), "!look", agent, pictures("bad")))
			must.OK(t, h.Close())
			chat := s.harness(harness.Config{}).Session("chat")
			runtest.Expect(t, chat, "!look", "sees good", agent, pictures("good"))
			runtest.Expect(t, chat, "!shoot", "sees good", agent)
			must.Contain(t, s.shown(chat, agent)[5].Text, "refused")
		})
	}
}

func TestOldImagesMakeWayForNewOnes(t *testing.T) {
	s := lookingSite(t)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		tooMany := call.Model == "small" && len(namesOf(call.Messages)) > 1
		if tooMany {
			call.Fail(400, "At most 1 image(s) may be provided in one request.")
		}
		return tooMany
	})
	chat, small := s.harness(harness.Config{}).Session(""), harness.WithAgent(harness.Agent{Model: "small"})
	runtest.Expect(t, chat, "!look", "sees a", small, pictures("a"))
	runtest.Expect(t, chat, "!look", "sees b", small, pictures("b"))
	runtest.Expect(t, chat, "!look", "sees a b", with())
	many := slices.Repeat([]string{"c"}, 99)
	runtest.Expect(t, chat, "!look", "sees b "+strings.Join(many, " "), with(), pictures(many...))
}

func TestLimitsOfImages(t *testing.T) {
	s := lookingSite(t)
	h, huge := s.harness(harness.Config{Endpoint: harness.Endpoint{ContextWindow: 8000}}), strings.Repeat("\x00", 24<<20)
	for _, bad := range []harness.RunOption{
		harness.WithBlocks(harness.Image("image/png", []byte("no picture"))), pictures(huge), pictures(slices.Repeat([]string{"a"}, 101)...),
	} {
		must.Is(t, runtest.Failure(t, h, "!look", bad), harness.ErrInvalid, harness.ErrNotSent)
	}
	runtest.Expect(t, h, "!look", "sees photo", with(), pictures("photo"+huge[:1<<20])) // its bytes are not counted as text

	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "huge.png"), []byte(pngStart+huge), 0o600))
	must.Contain(t, runtest.Answer(t, h, `!tool read {"file_path":"huge.png"}`, with(harness.Read)).FinalResponse, "24 MiB")
	outside := filepath.Join(t.TempDir(), "outside.png")
	must.OK(t, os.WriteFile(outside, []byte(pngStart), 0o600))
	must.Contain(t, runtest.Answer(t, h, `!tool read {"file_path":"`+filepath.ToSlash(outside)+`"}`, with(harness.Read)).FinalResponse, "cannot read")
}

func TestHooksSeeImagesAndCanTakeThemOut(t *testing.T) {
	h := lookingSite(t).harness(harness.Config{})
	agent := harness.Agent{Tools: []harness.Tool{camera(picture("tool"))}}
	agent.AroundModel = func(ctx context.Context, call harness.ModelCall, next func(context.Context, harness.ModelCall) (harness.ModelReply, error)) (harness.ModelReply, error) {
		call.Messages[0].Images = call.Messages[0].Images[1:]
		return next(ctx, call)
	}
	for added, want := range map[string]string{"": "sees public tool", "redacted": "sees public"} {
		agent.AroundTool = func(ctx context.Context, _ harness.ToolRequest, next func(context.Context) (string, error)) (string, error) {
			text, err := next(ctx)
			return text + added, err
		}
		runtest.Expect(t, h, "!shoot", want, harness.WithAgent(agent), pictures("secret", "public"))
	}
}
