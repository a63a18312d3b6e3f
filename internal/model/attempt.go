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
	if f != nil {
		f.usage = a.usage
		return nil, f
	}
	reply.Usage = a.usage
	return reply, nil
}

func (a *attempt) exchange(ctx context.Context, body io.ReadCloser, size int) (*Reply, *failure) {
	reader := a.request.newReader(a.hooks)
	a.hooks.Usage(reader.usage(), false)

	ctx, watch := startWatch(ctx, &a.account.reached)
	defer watch.stop()
	response, err := a.target.post(ctx, body, size, a.request)
	if err != nil {
		if watch.mayHaveSent() {
			a.usage = reader.usage()
		}
		return nil, transportFailure(watch.explain(err), a.target)
	}
	defer response.Body.Close() //nolint:errcheck // the outcome is known by then
	a.account.reached.Store(true)
	if response.StatusCode != http.StatusOK {
		return nil, a.rejected(response, watch)
	}

	a.account.noteAccepted()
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
			// The limiter has seen a success, so it would not lengthen the wait by itself.
			f.retryAfter = min(firstBackoff<<min(a.failures, 10), maxBackoff)
			a.noteRefusal(f)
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
	return f
}

// noteRefusal tells the limiter of a failure that is to be waited out.
func (a *attempt) noteRefusal(f *failure) {
	if f.remedy == waitOut {
		a.client.refused.Add(1)
		a.account.noteRefused(*f.public(a.target))
		a.permit.Refused(f.Status, f.retryAfter)
	}
}
