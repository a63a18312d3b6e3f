package actors

import (
	"context"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/wire"
)

// A conn is a [driver.Conn].
type conn struct {
	*link
	runtime address
}

// notified has notifications that the runtime's driver made.
type notified struct{ frames []wire.Frame }

func (c conn) Call(ctx context.Context, method string, params any) ([]byte, error) {
	return c.rpc.call(ctx, method, params, c.Timeout(method))
}

func (c conn) Send(ctx context.Context, method string, params any, done func([]byte, error)) driver.Request {
	return sentRequest{c.rpc, c.rpc.start(ctx, method, params, c.Timeout(method), done)}
}

func (c conn) Timeout(method string) time.Duration {
	if method == wire.MethodInitialize {
		return c.cfg.InitializeTimeout
	}
	return c.cfg.RequestTimeout
}

func (c conn) Notify(frames ...wire.Frame) { c.runtime.post(notified{frames}) }

func (c conn) Subscribed() bool { return c.subscribed.Load() }

func (c conn) Context() context.Context { return c.handlers.ctx }

type sentRequest struct {
	rpc *rpc
	*request
}

func (r sentRequest) Withdraw() bool { return r.line.withdraw() }

func (r sentRequest) Forget() { r.rpc.forget(r.id) }

// A link is what a Runtime shares with its Sessions. It is safe for concurrent use.
type link struct {
	cfg        *settings
	pid        int // zero if the runtime has no process
	rpc        *rpc
	handlers   *handlers
	driver     driver.Runtime
	subscribed atomic.Bool // to the runtime's notifications
}

func (l *link) hasProcess() bool { return l.pid != 0 }

// warn logs a failure that no caller will hear of, unless the process is ending anyway.
func (l *link) warn(action string, err error) {
	if err != nil && l.rpc.isOpen() {
		l.cfg.Logger.Warn("session upkeep failed", zap.Int("pid", l.pid), zap.String("action", action), causeField(err))
	}
}
