package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Client speaks the protocol to one process, which it never restarts. Once the
// process has ended, every call gets the reason. It is safe for concurrent use.
// Config.OnRequest answers the runtime's requests.
type Client struct {
	cfg    actors.Config
	params wire.InitializeParams
	tree   *tree
	closed atomic.Bool
}

// NewClient checks cfg. The process starts with Start, or the first request.
// It refuses the bundled runtime and a Launch with Plugin set, with an error that matches errors.ErrUnsupported.
func NewClient(cfg Config) (*Client, error) {
	resolved, shared, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	props, err := actors.ClientProps(resolved)
	if err != nil {
		return nil, err
	}
	return &Client{cfg: resolved, params: shared.InitializeParams, tree: startTree(props)}, nil
}

// Start starts the process, without the handshake.
func (c *Client) Start(ctx context.Context) error {
	if c.closed.Load() {
		return ErrClosed
	}
	return c.tree.start(ctx)
}

// Initialize does the handshake, with the Config's workspace and model. If the runtime
// would ignore one of the Config's handlers or settings, the error matches errors.ErrUnsupported.
func (c *Client) Initialize(ctx context.Context) (ServerInfo, error) {
	return stock.Handshake(c.params, func(params any) ([]byte, error) {
		return c.send(ctx, messages.Request{Method: wire.MethodInitialize, Timeout: c.cfg.InitializeTimeout}, params)
	})
}

// Prompt queues content on a session and returns the message's id, without waiting for the turn.
func (c *Client) Prompt(ctx context.Context, sessionID string, content ...Block) (messageID string, err error) {
	if _, err = wire.CheckContent(content); err == nil {
		err = wire.CheckSessionID(sessionID)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	result, err := c.Request(ctx, wire.MethodPrompt, wire.SessionParams{SessionID: sessionID, Content: content})
	if err != nil {
		return "", err
	}
	return messages.ParsePromptResult(result)
}

// Request sends any request, with params as JSON unless nil, and returns its result.
func (c *Client) Request(ctx context.Context, method string, params any) (json.RawMessage, error) {
	result, err := c.send(ctx, messages.Request{Method: method}, params)
	if err == nil && method == wire.MethodInitialize { // the caller's own handshake, after which the Config's handlers still apply
		server, _ := messages.ParseInitializeResult(result) // a malformed one announces nothing
		err = stock.CheckHandlers(c.params, server.Capabilities)
	}
	return result, err
}

// Notify sends a notification, and returns once it is written.
func (c *Client) Notify(ctx context.Context, method string, params any) error {
	_, err := c.send(ctx, messages.Request{Method: method, Notify: true}, params)
	return err
}

// Subscribe returns the notifications from now on that pass filter, which may be nil.
func (c *Client) Subscribe(filter func(Notification) bool) *Subscription[Notification] {
	return subscribeNotifications(c.tree, c.cfg.Limits.BacklogBytes, "", filter)
}

// SubscribeSessionTree returns the notifications of one session and its descendants.
func (c *Client) SubscribeSessionTree(sessionID string) *Subscription[Notification] {
	s := subscribeNotifications(c.tree, c.cfg.Limits.BacklogBytes, sessionID, nil)
	if sessionID == "" {
		s.feed.End(fmt.Errorf("%w: session id is empty", ErrInvalid))
	}
	return s
}

// Close ends the process by the shutdown ladder, and returns once it is reaped. It may be called again.
func (c *Client) Close() error {
	c.closed.Store(true)
	c.tree.close()
	return nil
}

func (c *Client) send(ctx context.Context, request messages.Request, params any) (_ json.RawMessage, err error) {
	switch {
	case c.closed.Load():
		return nil, ErrClosed
	case request.Method == "":
		return nil, fmt.Errorf("%w: method is empty", ErrInvalid)
	case params != nil:
		if request.Params, err = json.Marshal(params); err != nil {
			return nil, fmt.Errorf("%w: params: %w", ErrInvalid, err)
		}
	}
	response, err := ask(ctx, c.tree, func(reply chan<- *messages.Response) any {
		request.Context, request.Reply = ctx, reply
		return &request
	})
	if err != nil {
		return nil, err
	}
	return response.Result, response.Err
}
