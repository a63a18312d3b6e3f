// Package model calls a model over streaming chat completions, at DeepSeek or at a
// compatible server. It repairs a history before sending it, checks a reply before
// returning it, and tries again where that can help. For dsh it relays calls of the
// Messages API, with the same limiter, retries and reports.
package model

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/messages"
)

// DefaultContextWindow is the window of an Endpoint that names none.
const DefaultContextWindow = 1_000_000

// Options configure a Client. A nil Tracer or Meter is not used.
type Options struct {
	Tracer trace.Tracer
	Meter  metric.Meter
}

// A Client makes the model calls of one Harness. It is safe for concurrent use.
type Client struct {
	telemetry *telemetry
	transport *transport
	accounts  accounts
	latest    atomic.Pointer[target] // of Call, since most calls share one

	calls, waiting, retries, refused atomic.Int64
}

// NewClient returns a Client. It fails only if the Meter refuses an instrument.
func NewClient(options Options) (*Client, error) {
	t, err := newTelemetry(options)
	if err != nil {
		return nil, err
	}
	return &Client{telemetry: t, transport: newTransport(), accounts: accounts{byID: map[accountID]*account{}}}, nil
}

// Call asks the model at endpoint for a reply, in as many attempts as that takes.
// Its error is an [*Error], or ctx's, or that of hooks.Allow. It does not change request.
func (c *Client) Call(ctx context.Context, endpoint messages.Endpoint, request *Request, hooks Hooks) (*Reply, error) {
	if request.Purpose == PurposeCompaction {
		hooks.Delta = nil
	}
	target, invalid := c.chatTarget(endpoint)
	return c.open(ctx, target, invalid, request, hooks, func(ctx context.Context, call *call) (*Reply, error) {
		chat := chat{newDraft(request, call.target, call.model.known()), call.model}
		if err := chat.checkSize(); err != nil {
			return nil, err
		}
		call.request = chat
		reply, err := call.run(ctx)
		if err == nil {
			chat.succeeded()
			reply.ContextWindow = chat.window
		}
		return reply, err
	})
}

func (c *Client) chatTarget(endpoint messages.Endpoint) (*target, *Error) {
	if t := c.latest.Load(); t != nil && t.endpoint.Equal(endpoint) {
		return t, nil
	}
	t, invalid := newTarget(endpoint, chatURL, c.transport)
	c.latest.Store(t)
	return t, invalid
}

// open sets up a call of either API, and reports how run ends it, or that its endpoint is invalid.
// Of about, it reads only what names the call: not the messages or the settings.
func (c *Client) open(
	ctx context.Context, target *target, invalid *Error, about *Request, hooks Hooks,
	run func(context.Context, *call) (*Reply, error),
) (reply *Reply, err error) {
	ctx, report := c.telemetry.start(ctx, target, about)
	defer func() { report.end(ctx, reply, err) }()
	if invalid != nil {
		return nil, invalid
	}

	account, model := c.accounts.open(target, about.Model)
	defer c.accounts.release(account)
	return run(ctx, &call{
		client: c, target: target, account: account, model: model, report: report, hooks: hooks.withDefaults(),
		ticket: limiter.Ticket{Tenant: about.Tenant, Begun: about.Begun, Since: time.Now()},
	})
}

// Stats counts the calls. It does not block.
func (c *Client) Stats() messages.ModelStats {
	return messages.ModelStats{
		Calls:   int(c.calls.Load()),
		Waiting: int(c.waiting.Load()),
		Retries: int(c.retries.Load()),
		Refused: int(c.refused.Load()),
	}
}

// CloseIdleConnections closes the Client's own connections: the idle ones now, and the
// others when their calls have ended. An Endpoint's HTTPClient is left to its owner.
func (c *Client) CloseIdleConnections() { c.transport.closeWhenIdle() }
