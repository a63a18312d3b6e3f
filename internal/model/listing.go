package model

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
)

const (
	listTimeout = 10 * time.Second
	// askAgainAfter is how long a server that named no window is left alone.
	askAgainAfter = time.Minute
	maxListing    = 16 << 20 // OpenRouter's has hundreds of models
	maxNames      = 20
)

// A listedModel is an entry in a server's list of models. Each server has its own name for the window.
type listedModel struct {
	ID   string `json:"id"`
	Name string `json:"name"` // Ollama
	Meta struct {
		Window count `json:"n_ctx"` // llama.cpp
	} `json:"meta"`
	MaxModelLen    count `json:"max_model_len"`    // vLLM
	ContextLength  count `json:"context_length"`   // OpenRouter and Ollama
	MaxInputTokens count `json:"max_input_tokens"` // LiteLLM
}

func (m listedModel) window() int {
	return int(cmp.Or(m.Meta.Window, m.MaxModelLen, m.ContextLength, m.MaxInputTokens))
}

// ask returns the model's traits, once the server has been asked for its window. Calls that ask together share one request.
func (c chat) ask(ctx context.Context, t *target) traits {
	select {
	case c.state.asking <- struct{}{}:
		defer func() { <-c.state.asking }()
	case <-ctx.Done():
		return c.state.known()
	}
	known := c.state.known()
	if known.window > 0 || time.Since(known.asked) < askAgainAfter {
		return known
	}
	window, names := findModel(t.listModels(ctx, known.ollama), c.request.Model)
	if ctx.Err() == nil {
		c.state.learn(func(t *traits) { t.window, t.names, t.asked = smallestKnown(t.window, window), names, time.Now() })
	}
	return c.state.known()
}

// findModel returns the window of the model with that name, or else the names that there are.
func findModel(models []listedModel, name string) (window int, others string) {
	var names []string
	for _, m := range models {
		id := cmp.Or(m.ID, m.Name)
		// With one model, llama.cpp answers to any name.
		if id == name || id == name+":latest" || len(models) == 1 && m.Meta.Window > 0 {
			return m.window(), ""
		}
		names = append(names, id)
	}
	if slices.Sort(names); len(names) > maxNames {
		names = append(names[:maxNames], "and more")
	}
	return 0, strings.Join(names, ", ")
}

// listModels returns none if the server does not tell. Ollama tells a window only in its list of the models that it has loaded.
func (t *target) listModels(ctx context.Context, ollama bool) []listedModel {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	request := t.request.Clone(ctx)
	request.Method, request.URL = http.MethodGet, t.listURL(ollama)
	request.Header.Set("Accept", "application/json")
	response, err := t.client.Do(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close() //nolint:errcheck // it was only read
	var list struct {
		Data   []listedModel `json:"data"`
		Loaded []listedModel `json:"models"`
	}
	_ = json.UnmarshalRead(io.LimitReader(response.Body, maxListing), &list, lenient) // what could be read stands
	if ollama {
		return list.Loaded
	}
	return list.Data
}

func (t *target) listURL(ollama bool) *url.URL {
	if ollama {
		return t.url.JoinPath("../../../api/ps") // from /v1/chat/completions
	}
	return t.url.JoinPath("../../models")
}
