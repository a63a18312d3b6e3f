package agent

import (
	"net/http"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
)

// What the model reads in place of an image.
const (
	imageLeftOut = "[An earlier image is left out here.]"
	imageRefused = "[An image is left out here, because the model's server refused it.]"
)

// shownMessages returns the history with the newest images that a request can hold.
func (t *turn) shownMessages() []model.Message {
	h := &t.history
	count, size := 0, 0
	for i, e := range slices.Backward(h.entries) {
		if !e.hasImages {
			continue
		}
		more, bytes := model.Images(h.messages[i].Content)
		if count, size = count+more, size+bytes; count > model.MaxImages || size > model.MaxImageBytes || t.onlyNewImages && i < h.unanswered() {
			return h.withoutImages(i + 1)
		}
	}
	return h.messages
}

// withoutImages returns a copy of the messages, of which those before end have no images.
func (h *history) withoutImages(end int) []model.Message {
	shown := slices.Clone(h.messages)
	for i, e := range h.entries[:end] {
		if e.hasImages {
			shown[i].Content = model.WithoutImages(shown[i].Content, imageLeftOut)
		}
	}
	return shown
}

func hasImages(e entry) bool { return e.hasImages }

// mayBlameImages reports whether a call may have failed for the images that it sent. Servers have no common way to say so.
func (t *turn) mayBlameImages(failure *model.Error) bool {
	sent := t.history.entries
	if t.onlyNewImages {
		sent = sent[t.history.unanswered():]
	}
	switch {
	case !slices.ContainsFunc(sent, hasImages):
		return false
	case failure.Code == messages.CodeServer: // as from llama.cpp
		return strings.Contains(strings.ToLower(failure.Message), "image")
	}
	return failure.Code == messages.CodeInvalidRequest || failure.Status == http.StatusRequestEntityTooLarge
}

// dropImages answers a refusal, and returns nil if the call is worth another try. First the turn does without the images
// that have had a reply. Then the new ones go for good, and if the turn's prompt had any, the turn fails.
func (t *turn) dropImages(refusal *model.Error) (err error) {
	h := &t.history
	if t.onlyNewImages = !t.onlyNewImages && slices.ContainsFunc(h.entries[:h.unanswered()], hasImages); t.onlyNewImages {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := h.unanswered(); i < len(h.entries); i++ {
		e, content := h.entries[i], h.messages[i].Content
		if !e.hasImages {
			continue
		}
		only, content := sessionlog.Replace(e.seq, e.seq), model.WithoutImages(content, imageRefused)
		if e.kind == entryResult {
			t.replace(resultMessage(content[0].ToolCallID, content[0].IsError, content[0].Content...), only)
		} else if t.replace(userMessage(content...), only); e.seq >= t.task {
			err = refusal
		}
	}
	return err
}
