package model

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/messages"
)

// Servers have no common code for these failures, so their words decide.
var (
	saysNoBalance = regexp.MustCompile(`(?i)insufficient.(quota|balance|credit|funds)|budget.(has been )?exceeded|exceeded.?budget|out of (credit|budget)|(balance|credits?) (is |are )?(exhausted|depleted|too low)`)
	saysNoQuota   = regexp.MustCompile(`(?i)(quota|usage.limit).(is |has been )?(exceeded|exhausted|reached)|exceeded (your|the) (current )?quota`)
	saysOverflow  = regexp.MustCompile(`(?i)context.?(length|window|size|limit).{0,20}exceeded|max(imum)?( allowed| supported)? (context|prompt|model|input) (length|window|size)|` +
		`(exceed|longer than|too (long|large) for).{0,40}(context|token limit)|(prompt|input) is too (long|large)|max_model_len`)
	saysCrowded  = regexp.MustCompile(`(?i)context size has been exceeded`) // llama.cpp, whose true overflow has other words
	saysBusy     = regexp.MustCompile(`(?i)unable to start processing|overloaded`)
	saysFiltered = regexp.MustCompile(`(?i)content exists risk|"flagged_input"|content_filter\b|content.?policy.?violation|data_inspection_failed`)
	saysNoModel  = regexp.MustCompile(`(?i)invalid model|unknown model|not a valid model|model.{0,200}not.(exist|found)`)
	saysCap      = regexp.MustCompile(`(?i)max_(completion_|new_)?tokens|output tokens|(in|for) the (completion|output)`)

	windowFigure = regexp.MustCompile(`(?i)(?:"n_ctx":|max_model_len=(?:max_total_tokens=)?|tokens > |(?:context|prompt|model) (?:length|window|size)(?: is only| is| of)? \(?)\s*(\d[\d,]*)`)
	inputFigure  = regexp.MustCompile(`(?i)"n_prompt_tokens":\s*(\d+)|(\d[\d,]*) (?:tokens )?(?:in|from) (?:the|your) (?:input )?(?:messages|prompt)|` +
		`(?:has|contains|passed|resulted in|too long:) (\d[\d,]*) (?:input )?tokens|(?:request|input) \((\d[\d,]*) tokens\)`)
	totalFigure  = regexp.MustCompile(`(?i)requested (?:about )?(\d[\d,]*) tokens`)
	outputFigure = regexp.MustCompile(`(?i)(\d[\d,]*) in the output`)
	// minuteFigure is an allowance of tokens that one request is over, so that no wait can help.
	minuteFigure = regexp.MustCompile(`(?i)request too large.*tokens per min.{0,20}limit:? (\d[\d,]*)`)
	capFigure    = regexp.MustCompile(`(?i)max_(?:completion_)?tokens.{0,80}?(?:\[1, ?|at most |less than or equal to |\d > )(\d+)`)
)

// statusOverloaded is what the Messages API has for 503.
const statusOverloaded = 529

// httpFailure explains a response whose status is not 200.
func httpFailure(status int, header http.Header, body []byte) *failure {
	message, _ := parseComplaint(body)
	if status/100 == 3 {
		message = "the server redirects the request, which is followed only by 307 or 308 to the same host: correct the base URL"
	}
	message = cmp.Or(message, strings.TrimSpace("HTTP "+strconv.Itoa(status)+" "+http.StatusText(status)))
	return classify(status, message, string(body), retryAfter(header))
}

// streamFailure explains an error that came with status 200.
func streamFailure(body []byte) *failure {
	message, status := parseComplaint(body)
	return classify(status, cmp.Or(message, "the server reported an error in its reply"), string(body), 0)
}

// classify gives a server's complaint its code and its remedy. status is 0 if unknown.
func classify(status int, message, body string, retryAfter time.Duration) *failure {
	detail := message + "\n" + body
	switch {
	case status == statusOverloaded, status == 0 && saysBusy.MatchString(detail):
		status = http.StatusServiceUnavailable
	case status == http.StatusPaymentRequired && retryAfter > 0: // OpenRouter: the calls in flight have reserved the balance
		return &failure{Error: Error{Code: messages.CodeRateLimit, Status: http.StatusTooManyRequests, Message: message}, remedy: waitOut, retryAfter: retryAfter}
	}
	f := &failure{Error: Error{Status: status, Message: message}, detail: detail, retryAfter: retryAfter}
	switch allowance := figure(minuteFigure, detail); {
	case (status == http.StatusBadRequest || status == http.StatusForbidden) && saysFiltered.MatchString(detail):
		f.Code = messages.CodeContentFilter
	case allowance > 0:
		f.Code, f.ContextWindow = messages.CodeContextOverflow, allowance
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		f.Code = messages.CodeAuth
	case status == http.StatusServiceUnavailable:
		f.Code, f.remedy = messages.CodeServer, waitOut
	case status == http.StatusPaymentRequired, saysNoBalance.MatchString(detail),
		saysNoQuota.MatchString(detail) && status != http.StatusTooManyRequests: // there it may be one window's quota
		f.Code = messages.CodeNoBalance
	case status == http.StatusTooManyRequests:
		f.Code, f.remedy = messages.CodeRateLimit, waitOut
	case status == http.StatusRequestEntityTooLarge, saysOverflow.MatchString(detail):
		f.Code, f.blamesCap = messages.CodeContextOverflow, saysCap.MatchString(detail)
		f.ContextWindow, f.InputTokens = figure(windowFigure, detail), figure(inputFigure, detail)
		f.crowded = f.ContextWindow == 0 && saysCrowded.MatchString(detail)
		if total := figure(totalFigure, detail); f.InputTokens == 0 && strings.Contains(detail, "of text input") {
			f.InputTokens = max(0, total-figure(outputFigure, detail)) // OpenRouter counts tools apart
		}
	case status == http.StatusRequestTimeout:
		f.Code, f.remedy = messages.CodeTimeout, retry
	case status == 0, status >= 500:
		f.Code, f.remedy = messages.CodeServer, retry
	default:
		f.Code, f.replyCap = messages.CodeInvalidRequest, figure(capFigure, detail)
	}
	return f
}

// figure returns the number that pattern captures in text, or 0.
func figure(pattern *regexp.Regexp, text string) int {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(cmp.Or(match[1:]...), ",", ""), 10, 32)
	if err != nil {
		return 0
	}
	return int(n)
}

// parseComplaint finds the message of an error's body, and the HTTP status if it names one.
// The error may be an object or a string, under "error" or at the top.
func parseComplaint(body []byte) (message string, status int) {
	var list []jsontext.Value // Gemini's errors come in an array
	if json.Unmarshal(body, &list, lenient) == nil && len(list) > 0 {
		body = list[0]
	}
	var complaint struct {
		Error    jsontext.Value `json:"error"`
		Message  looseString    `json:"message"`
		Detail   looseString    `json:"detail"`
		Code     looseString    `json:"code"`
		Metadata jsontext.Value `json:"metadata"`
	}
	if json.Unmarshal(body, &complaint, lenient) != nil {
		if json.Unmarshal(body, &message, lenient) != nil {
			message = string(body)
		}
		return strings.TrimSpace(message), 0
	}
	if complaint.Error.Kind() == '{' && json.Unmarshal(complaint.Error, &complaint, lenient) != nil {
		return "", 0
	}
	var plain string
	_ = json.Unmarshal(complaint.Error, &plain, lenient) // if it is a string
	message = strings.TrimSpace(cmp.Or(string(complaint.Message), string(complaint.Detail), plain))

	var provider struct { // OpenRouter's own message is only that the provider failed
		Raw looseString `json:"raw"`
	}
	if json.Unmarshal(complaint.Metadata, &provider, lenient) == nil && provider.Raw != "" {
		message += ": " + string(provider.Raw)
	}
	if code, _ := strconv.Atoi(string(complaint.Code)); 400 <= code && code < 600 {
		status = code
	}
	return message, status
}

// retryAfter reads the Retry-After header, which is seconds or a date. It is 0 for none.
func retryAfter(header http.Header) time.Duration {
	const longest = 24 * time.Hour
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date")) // the server's clock may differ from ours
	if err != nil {
		now = time.Now()
	}
	return min(max(date.Sub(now), 0), longest)
}
