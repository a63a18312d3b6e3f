package messages

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
	"unicode"
)

// An Endpoint is a server that speaks streaming chat completions, or for dsh the Messages API, and how to call it.
// Zero means the default, given in parentheses.
type Endpoint struct {
	// BaseURL ("https://api.deepseek.com") is what "/chat/completions", or "/v1/messages", is added to.
	BaseURL string `json:"baseUrl,omitempty"`
	// APIKey is sent as a bearer token. A server on loopback needs none.
	APIKey string `json:"apiKey,omitempty"`
	// Headers go with each request, and are as secret as APIKey. "Authorization", or Azure's "api-key", can take its place.
	Headers map[string]string `json:"headers,omitempty"`
	// HTTPClient makes the calls (a client that obeys HTTPS_PROXY and the system's authorities).
	HTTPClient *http.Client `json:"-"`

	// ContextWindow (1,000,000) is how many tokens the model's input and reply may
	// have together. If the server reports a smaller one, that is used from then on.
	ContextWindow int `json:"contextWindow,omitempty"`
	// MaxWait (10 min) is how long one call may wait for a server that answers 429 or 503.
	MaxWait time.Duration `json:"maxWait,omitempty"`
	// MaxCalls bounds the calls at once, and RequestsPerMinute and TokensPerMinute
	// their rate (no bounds). The server's own limits are learned without these.
	MaxCalls          int `json:"maxCalls,omitempty"`
	RequestsPerMinute int `json:"requestsPerMinute,omitempty"`
	TokensPerMinute   int `json:"tokensPerMinute,omitempty"`
}

// Check reports what is wrong with e. Its error quotes neither the key nor the URL.
func (e Endpoint) Check() error {
	switch {
	case e.BaseURL != "" && !isHTTP(e.BaseURL):
		return errors.New("BaseURL is not an http or https URL")
	case !fitsHeader(e.APIKey):
		return errors.New("APIKey has a character that cannot go in an HTTP header")
	case min(e.ContextWindow, e.MaxCalls, e.RequestsPerMinute, e.TokensPerMinute) < 0 || e.MaxWait < 0:
		return errors.New("a number is negative")
	case len(e.Headers) > 0:
		return e.checkHeaders()
	}
	return nil
}

func isHTTP(address string) bool {
	u, err := url.Parse(address)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

var (
	headerName     = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	reservedHeader = regexp.MustCompile(`^(Host|Connection|Upgrade|Transfer-Encoding|Accept(-Encoding)?|Content-(Type|Length|Encoding))$`)
)

func (e Endpoint) checkHeaders() error {
	taken := map[string]bool{"Authorization": e.APIKey != ""}
	for name, value := range e.Headers {
		switch name = http.CanonicalHeaderKey(name); {
		case !headerName.MatchString(name): // which is not quoted, since it may be a whole line with its value
			return errors.New("a name in Headers is not that of an HTTP header")
		case reservedHeader.MatchString(name):
			return fmt.Errorf("the header %s is Troupe's to set", name)
		case taken[name]:
			return fmt.Errorf("the header %s is given twice, in Headers or as APIKey", name)
		case !fitsHeader(value):
			return fmt.Errorf("the header %s has a character that cannot go in an HTTP header", name)
		}
		taken[name] = true
	}
	return nil
}

func fitsHeader(value string) bool {
	return !strings.ContainsFunc(strings.TrimSpace(value), func(r rune) bool { return r > unicode.MaxASCII || unicode.IsControl(r) })
}

// HasKey reports whether e has an APIKey, or a header that takes its place.
func (e Endpoint) HasKey() bool {
	for name := range e.Headers {
		if strings.EqualFold(name, "Authorization") || strings.EqualFold(name, "Api-Key") {
			return true
		}
	}
	return e.APIKey != ""
}

// Equal is ==, which Headers rules out.
func (e Endpoint) Equal(o Endpoint) bool {
	return e.BaseURL == o.BaseURL && e.APIKey == o.APIKey && maps.Equal(e.Headers, o.Headers) && e.HTTPClient == o.HTTPClient &&
		e.ContextWindow == o.ContextWindow && e.MaxWait == o.MaxWait &&
		e.MaxCalls == o.MaxCalls && e.RequestsPerMinute == o.RequestsPerMinute && e.TokensPerMinute == o.TokensPerMinute
}

// String names the server without the key, or anything in the URL that could be secret.
func (e Endpoint) String() string {
	u, err := url.Parse(e.BaseURL)
	if err != nil || u.Host == "" {
		return "the default endpoint"
	}
	return fmt.Sprintf("%s://%s", u.Scheme, u.Host)
}

// GoString is String, so that no format prints the key.
func (e Endpoint) GoString() string { return e.String() }

// ModelStats counts the model calls that a Pool makes for its runtimes.
type ModelStats struct {
	Calls   int `json:"calls"`   // being answered now
	Waiting int `json:"waiting"` // waiting now, for the limiter or to be tried again
	Retries int `json:"retries"` // attempts so far that failed and were made again, refusals included
	Refused int `json:"refused"` // attempts so far that got 429 or 503
}
