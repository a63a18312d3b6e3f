package model

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/messages"
)

const (
	deepSeekHost   = "api.deepseek.com"
	defaultMaxWait = 10 * time.Minute
	maxRedirects   = 5
	noKey          = "no API key: set DEEPSEEK_API_KEY, or give an APIKey"
)

// A target is an Endpoint that has been checked, with its defaults filled in.
type target struct {
	endpoint messages.Endpoint
	account  accountID
	url      *url.URL      // of the API, without the user
	request  *http.Request // which each attempt copies
	user     *url.Userinfo
	key      string
	client   http.Client
	window   int
	maxWait  time.Duration
}

// A route gives an API's URL from a base URL, which it may change.
type route func(base *url.URL) *url.URL

func chatURL(base *url.URL) *url.URL { return base.JoinPath("chat", "completions") }

// messagesURL takes a base with or without "/v1". DeepSeek has this API in one place, whichever of its bases is given.
func messagesURL(base *url.URL) *url.URL {
	if isDeepSeek(base) {
		base.Path, base.RawPath = "/anthropic", ""
	}
	if path.Base(base.Path) == "v1" {
		return base.JoinPath("messages")
	}
	return base.JoinPath("v1", "messages")
}

func newTarget(e messages.Endpoint, route route, fallback http.RoundTripper) (*target, *Error) {
	if err := e.Check(); err != nil {
		return nil, &Error{Code: messages.CodeInvalidRequest, Message: "bad endpoint: " + err.Error()}
	}
	base, _ := url.Parse(cmp.Or(e.BaseURL, "https://"+deepSeekHost))   // Check has parsed it
	if strings.HasSuffix(path.Clean(base.Path), "/chat/completions") { // many providers' pages give the whole URL
		base = base.JoinPath("..", "..")
	}
	base.Path = cmp.Or(base.Path, "/")
	t := &target{
		endpoint: e,
		url:      route(base),
		user:     base.User,
		key:      strings.TrimSpace(e.APIKey),
		client:   http.Client{Transport: fallback},
		window:   cmp.Or(e.ContextWindow, DefaultContextWindow),
		maxWait:  cmp.Or(e.MaxWait, defaultMaxWait),
	}
	if t.isKeyless() && !IsLoopback(e.BaseURL) {
		return nil, &Error{Code: messages.CodeNoKey, Message: noKey}
	}
	t.url.User, t.url.Fragment = nil, ""
	header := t.header()
	t.account = accountID{
		digest: sha256.Sum256([]byte(origin(t.url) + "\n" + t.url.RequestURI() + credentials(header))),
		limits: limiter.Limits{MaxCalls: e.MaxCalls, RequestsPerMinute: e.RequestsPerMinute, TokensPerMinute: e.TokensPerMinute},
	}
	var err error
	if t.request, err = http.NewRequest(http.MethodPost, t.url.String(), nil); err != nil {
		return nil, &Error{Code: messages.CodeInvalidRequest, Message: "bad endpoint: BaseURL is not an http or https URL"}
	}
	t.request.Header = header
	if e.HTTPClient != nil {
		t.client = *e.HTTPClient
	}
	t.client.CheckRedirect = sameOriginOnly(t.client.CheckRedirect)
	return t, nil
}

// sameOriginOnly narrows a redirect policy. By itself, net/http passes the key on to
// subdomains and other ports, and the prompt to anybody.
func sameOriginOnly(policy func(*http.Request, []*http.Request) error) func(*http.Request, []*http.Request) error {
	return func(next *http.Request, via []*http.Request) error {
		switch {
		case origin(next.URL) != origin(via[0].URL) || next.Method != via[0].Method || len(via) > maxRedirects:
			return http.ErrUseLastResponse
		case policy != nil:
			return policy(next, via)
		}
		return nil
	}
}

// origin is the same for all spellings of one scheme, host and port.
func origin(u *url.URL) string {
	return u.Scheme + " " + strings.ToLower(u.Hostname()) + " " + strconv.Itoa(port(u))
}

func port(u *url.URL) int {
	if n, err := strconv.Atoi(u.Port()); err == nil {
		return n
	}
	if u.Scheme == "https" {
		return 443
	}
	return 80
}

func isDeepSeek(u *url.URL) bool { return strings.EqualFold(u.Hostname(), deepSeekHost) }

// IsLoopback reports whether a base URL is on this machine, where a server may need no key.
func IsLoopback(baseURL string) bool {
	u, err := url.Parse(baseURL)
	return err == nil && (strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(u.Hostname()).IsLoopback())
}

func (t *target) isKeyless() bool {
	return t.key == "" && t.user == nil && len(t.endpoint.Headers) == 0
}

func (t *target) header() http.Header {
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"text/event-stream"}, "User-Agent": {"troupe"}}
	if t.key != "" {
		header.Set("Authorization", "Bearer "+t.key)
	} else if t.user != nil {
		header.Set("Authorization", "Basic "+t.basicCredentials())
	}
	for name, value := range t.endpoint.Headers {
		header.Set(name, strings.TrimSpace(value))
	}
	return header
}

var namesCredential = regexp.MustCompile(`(?i)auth|key|token|secret`)

// credentials returns the headers that tell accounts apart. Others, such as a trace's id, must not give each run its own limits.
func credentials(header http.Header) (lines string) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if namesCredential.MatchString(name) {
			lines += "\n" + name + ": " + header.Get(name)
		}
	}
	return lines
}

func (t *target) basicCredentials() string {
	password, _ := t.user.Password()
	return base64.StdEncoding.EncodeToString([]byte(t.user.Username() + ":" + password))
}

// post sends a body of r. If net/http has to send it again, as after a redirect, r is encoded again.
func (t *target) post(ctx context.Context, body io.ReadCloser, size int, r request) (*http.Response, error) {
	request := t.request.WithContext(ctx)
	if t.endpoint.HTTPClient != nil {
		request = request.Clone(ctx) // its jar or its transport may add headers
	}
	request.Body, request.ContentLength = body, int64(size)
	request.GetBody = func() (io.ReadCloser, error) {
		body, _, err := newBody(r)
		return body, err
	}
	return t.client.Do(request)
}

// secrets lists what must not be shown, in each form that a server might echo.
func (t *target) secrets() []string {
	secrets := []string{t.key, t.url.RawQuery}
	if t.user != nil {
		password, _ := t.user.Password()
		secrets = append(secrets, cmp.Or(password, t.user.Username()), t.basicCredentials())
	}
	for _, value := range t.endpoint.Headers {
		value = strings.TrimSpace(value)
		secrets = append(secrets, value, value[strings.LastIndexByte(value, ' ')+1:]) // also without a scheme such as "Bearer"
	}
	for pair := range strings.SplitSeq(t.url.RawQuery, "&") {
		value := pair[strings.IndexByte(pair, '=')+1:]
		unescaped, _ := url.QueryUnescape(value)
		secrets = append(secrets, value, unescaped)
	}
	for _, secret := range secrets {
		secrets = append(secrets, url.QueryEscape(secret), url.PathEscape(secret), strings.ReplaceAll(secret, "/", `\/`))
	}
	return slices.DeleteFunc(secrets, func(s string) bool { return s == "" })
}

var shortWord = regexp.MustCompile(`^\w{1,7}$`)

// redact removes the target's secrets from text.
func (t *target) redact(text string) string {
	const mark = "[redacted]"
	secrets := t.secrets()
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, secret := range slices.Compact(secrets) {
		switch {
		case !strings.Contains(text, secret):
		case shortWord.MatchString(secret): // a placeholder such as "x" is in many innocent words
			text = regexp.MustCompile(`\b`+secret+`\b`).ReplaceAllLiteralString(text, mark)
		default:
			text = strings.ReplaceAll(text, secret, mark)
		}
	}
	return text
}
