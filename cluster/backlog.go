package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/messages"
)

// backlogWait is how long clients have to report. Their number is unknown, so the whole time is always waited.
const backlogWait = 500 * time.Millisecond

// A backlog counts a client's runs that have no slot yet. The queue cannot tell, as it holds only maxTickets for each client.
type backlog struct{ runs atomic.Int64 }

// add counts req, if it is a run, until remove is first called.
func (b *backlog) add(req messages.CallRequest) (remove func()) {
	if !isRun(req) {
		return func() {}
	}
	b.runs.Add(1)
	return sync.OnceFunc(func() { b.runs.Add(-1) })
}

func (b *backlog) report(question *nats.Msg) {
	respond(question, strconv.AppendInt(nil, b.runs.Load(), 10))
}

// Backlog returns how many runs of all the cluster's clients wait for a slot, or for
// their session's turn. It takes half a second, and leaves out a client that is slower to answer.
func (c *Client) Backlog(ctx context.Context) (int, error) { return c.conn.askBacklog(ctx) }

func (c *connection) askBacklog(ctx context.Context) (runs int, err error) {
	question := newMsg(c.backlogSubject())
	question.Reply = c.nats.NewInbox()
	reports, err := c.nats.SubscribeSync(question.Reply)
	if err == nil {
		defer func() { _ = reports.Unsubscribe() }()
		err = c.nats.PublishMsg(question)
	}
	if err == nil {
		err = c.nats.FlushTimeout(c.timeout) // or a silent server would look like an empty backlog
	}
	waiting, cancel := context.WithTimeout(ctx, backlogWait)
	defer cancel()
	for err == nil {
		var report *nats.Msg
		if report, err = reports.NextMsgWithContext(waiting); err == nil {
			n, _ := strconv.Atoi(string(report.Data))
			runs += n
		}
	}
	if waiting.Err() != nil || errors.Is(err, nats.ErrNoResponders) {
		return runs, ctx.Err()
	}
	return 0, fmt.Errorf("%w: %w", ErrUnavailable, err)
}
