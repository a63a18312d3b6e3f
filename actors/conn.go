package actors

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/wire"
)

// A conn is a [driver.Conn].
type conn struct {
	rpc     *rpc
	runtime address
	served  context.Context
}

// notified is a notification that the runtime's driver made.
type notified struct{ notification wire.Notification }

func (c conn) Call(ctx context.Context, method string, params any, timeout time.Duration) ([]byte, error) {
	return c.rpc.call(ctx, method, params, timeout)
}

func (c conn) Send(ctx context.Context, method string, params any, timeout time.Duration, done func([]byte, error)) driver.Request {
	return sentRequest{c.rpc, c.rpc.start(ctx, method, params, timeout, done)}
}

func (c conn) Notify(n wire.Notification) { c.runtime.post(notified{n}) }

func (c conn) Context() context.Context { return c.served }

type sentRequest struct {
	rpc *rpc
	*request
}

func (r sentRequest) Withdraw() bool { return r.line.withdraw() }

func (r sentRequest) Forget() { r.rpc.forget(r.id) }

// A link is what a Runtime shares with its Sessions. It is safe for concurrent use.
type link struct {
	cfg      *settings
	pid      int
	rpc      *rpc
	handlers *handlers
	driver   driver.Runtime
}

// warn logs a failure that no caller will hear of, unless the process is ending anyway.
func (l *link) warn(action string, err error) {
	if err != nil && l.rpc.isOpen() {
		l.cfg.Logger.Warn("session upkeep failed", zap.Int("pid", l.pid), zap.String("action", action), causeField(err))
	}
}
