package mcptools

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestHeadersGoOnlyToTheirServer(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Got", r.Header.Get("Token")) })
	own, other := httptest.NewServer(echo), httptest.NewServer(echo)
	defer own.Close()
	defer other.Close()
	link := must.Get(newHTTPLink(Config{URL: own.URL, Headers: map[string]string{"Token": "secret"}}, new(atomic.Value)))
	defer link.close(nil)
	for url, want := range map[string]string{own.URL + "/messages": "secret", other.URL: ""} {
		response, err := link.(*httpLink).RoundTrip(must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)))
		must.OK(t, err)
		must.OK(t, response.Body.Close())
		must.Equal(t, response.Header.Get("Got"), want)
	}
}
