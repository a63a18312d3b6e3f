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
	body, err := a.draft.encode()
	if err != nil {
		return nil, failed(messages.CodeInvalidRequest, giveUp, "encoding the request: %v", err)
	}
	a.client.calls.Add(1)
	defer a.client.calls.Add(-1)

	reply, f := a.exchange(ctx, body)
	a.report.used(a.usage)
	a.hooks.Usage(a.usage, true)
	if f != nil {
		f.sentCap, f.usage = a.draft.maxTokens(), a.usage
		return nil, f
	}
	if a.draft.toggled != 0 { // only a reply proves that those fields were the trouble
		a.account.learn(a.draft.request.Model, func(t *traits) { t.refused = a.draft.omitted })
	}
	reply.Usage = a.usage
	return reply, nil
}

func (a *attempt) exchange(ctx context.Context, body []byte) (*Reply, *failure) {
	decoder := newDecoder(a.hooks, a.draft.inputTokens())
	a.hooks.Usage(decoder.usage(), false)

	ctx, watch := startWatch(ctx, &a.account.reached)
	defer watch.stop()
	response, err := a.target.post(ctx, body, a.draft.encode)
	if err != nil {
		if watch.mayHaveSent() {
			a.usage = decoder.usage()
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
	f, err := decoder.read(watch.reader(response.Body, decoder))
	a.usage = decoder.usage()
	if err != nil {
		return nil, transportFailure(watch.explain(err), a.target)
	}
	if f != nil {
		switch {
		case decoder.size > 0 && f.remedy == waitOut: // each such attempt costs tokens, so there are only a few
			f.remedy = retry
		case decoder.size == 0 && f.remedy != retry: // a rejection, but for its status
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
	if a.draft.isSummary() {
		return decoder.summary()
	}
	return decoder.reply()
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
