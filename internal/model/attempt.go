package model

import (
	"context"
	"io"
	"net/http"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// maxErrorBody is how much is read of a body that is not a reply.
const maxErrorBody = 64 << 10

// An attempt is one HTTP request of a call.
type attempt struct {
	*call
	permit *limiter.Permit
	usage  wire.Usage // zero unless the server may have done work
}

func (a *attempt) run(ctx context.Context) (*Reply, *failure) {
	body, size, err := newBody(a.request)
	if err != nil {
		return nil, failed(messages.CodeInvalidRequest, giveUp, "encoding the request: %v", err)
	}
	a.client.calls.Add(1)
	defer a.client.calls.Add(-1)

	reply, f := a.exchange(ctx, body, size)
	a.report.used(a.usage)
	a.hooks.Usage(a.usage, true)
	if f == nil {
		reply.Usage = a.usage
		a.account.answered.Store(true)
	} else if f.crowded && a.permit.Crowded() {
		f.Code, f.remedy = messages.CodeServer, waitOut // the limiter now lets fewer calls through
		a.client.refused.Add(1)
	}
	f = a.request.review(ctx, a, reply, f)
	if f != nil {
		f.usage = a.usage
		return nil, f
	}
	return reply, nil
}

func (a *attempt) exchange(ctx context.Context, body io.ReadCloser, size int) (*Reply, *failure) {
	reader := a.request.newReader(a.report.timed(a.hooks))
	a.hooks.Usage(reader.usage(), false)

	ctx, watch := startWatch(ctx, &a.account.reached)
	defer watch.stop()
	response, err := a.target.post(ctx, body, size, a.request)
	if err != nil {
		f := transportFailure(watch.explain(err), a.target)
		if watch.mayHaveSent() {
			a.usage = reader.usage()
		} else if watch.stage.Load() == connecting && f.remedy == retry && ctx.Err() == nil {
			a.noteOutage(f)
		}
		return nil, f
	}
	defer response.Body.Close() //nolint:errcheck // the outcome is known by then
	a.account.reached.Store(true)
	if response.StatusCode != http.StatusOK {
		return nil, a.rejected(response, watch)
	}

	a.model.noteAccepted()
	a.permit.Accepted()
	f, err := reader.read(watch.reader(response.Body, reader))
	a.usage = reader.usage()
	if err != nil {
		return nil, transportFailure(watch.explain(err), a.target)
	}
	if f != nil {
		switch size, _ := reader.progress(); {
		case size > 0 && f.remedy == waitOut: // each such attempt costs tokens, so there are only a few
			f.remedy = retry
		case size == 0 && f.remedy != retry: // a rejection, but for its status
			a.usage = wire.Usage{}
			a.noteLateRefusal(f)
		}
		return nil, f
	}
	// Only a body that was read to its end leaves the connection fit for reuse.
	watch.allow(drainTimeout)
	_, _ = io.CopyN(io.Discard, response.Body, maxErrorBody)
	return reader.reply()
}

// rejected reads a response that has no reply.
func (a *attempt) rejected(response *http.Response, watch *watch) *failure {
	watch.allow(tailTimeout)
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // the status is enough to go on
	f := httpFailure(response.StatusCode, response.Header, body)
	a.noteRefusal(f)
	switch {
	case f.Status == http.StatusBadGateway && !isObject(body): // a proxy's own page: the server behind it is gone
		a.noteOutage(f)
	case f.Status == http.StatusUnauthorized && a.target.isKeyless():
		f.Code, f.Message = messages.CodeNoKey, noKey+": "+f.Message
	}
	return f
}

// noteOutage has the call wait for a server that cannot be reached, as for a 503, if it has been answering.
func (a *attempt) noteOutage(f *failure) {
	if a.account.answered.Load() {
		f.remedy, f.unavailable = waitOut, true
		a.noteRefusal(f)
	}
}

// noteLateRefusal is noteRefusal for a refusal that may have followed a 200, after which the limiter would not lengthen the wait.
func (a *attempt) noteLateRefusal(f *failure) {
	f.retryAfter = min(firstBackoff<<min(a.failures, 10), maxBackoff)
	a.noteRefusal(f)
}

// noteRefusal tells the limiter of a failure that is to be waited out.
func (a *attempt) noteRefusal(f *failure) {
	if f.remedy == waitOut {
		a.client.refused.Add(1)
		a.model.noteRefused(*f.public(a.target))
		status := f.Status
		if f.unavailable {
			status = http.StatusServiceUnavailable
		}
		a.permit.Refused(status, f.retryAfter)
	}
}
