package model

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A remedy is what may help against a failure, if the request stays the same.
type remedy int

const (
	giveUp  remedy = iota
	retry          // a few more attempts
	waitOut        // the limiter's wait, after 429 or 503
)

// A failure is the end of an attempt that gave no reply. Its texts are not redacted yet.
type failure struct {
	Error
	remedy     remedy
	retryAfter time.Duration
	usage      wire.Usage // of the attempt
	passedOn   bool       // a part of its reply has been relayed, so the next attempt is a new call

	unavailable bool // it is to be taken for a 503, whatever its status
	crowded     bool // the server ran out of context, which its calls may share

	detail    string // all that the server said
	sentCap   int    // the request's max_tokens
	replyCap  int    // the largest max_tokens that the server takes, if it said so
	blamesCap bool   // the server mentions the cap on the reply
}

func failed(code string, remedy remedy, format string, args ...any) *failure {
	return &failure{Error: Error{Code: code, Message: fmt.Sprintf(format, args...)}, remedy: remedy}
}

// public returns the failure as callers may see it.
func (f *failure) public(t *target) *Error {
	const maxMessage = 2000
	e := f.Error
	e.Message = clip(validText(t.redact(e.Message)), maxMessage)
	return &e
}

// transportFailure explains an error of the HTTP client, or of a response's body.
func transportFailure(err error, t *target) *failure {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the wrapper quotes the URL
	}
	f := failed(messages.CodeTransport, retry, "calling %s: %v", t.url.Host, err)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		f.Code = messages.CodeTimeout
	}
	switch {
	case errors.Is(err, errSilent), errors.Is(err, errNoOutput):
		f.Code = messages.CodeTimeout
	case errors.Is(err, errNoConnection), errors.Is(err, http.ErrSchemeMismatch),
		is[*tls.CertificateVerificationError](err), is[tls.RecordHeaderError](err),
		is[x509.UnknownAuthorityError](err), is[x509.HostnameError](err), is[x509.CertificateInvalidError](err):
		f.remedy = giveUp
	}
	return f
}

func is[E error](err error) bool { return errors.As(err, new(E)) }
