package actors

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// steer passes a run's steering messages to the process, one at a time, until ctx ends.
func (l *link) steer(ctx context.Context, run startRun) {
	for {
		select {
		case steering := <-run.request.Steering:
			steering.Reply <- l.steerOnce(ctx, run, steering.Text)
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) steerOnce(ctx context.Context, run startRun, text string) error {
	if !l.dialect.hosted {
		return unsupported("steering")
	}
	params := wire.SessionParams{SessionID: run.session, Content: []wire.Block{wire.Text(text)}}
	if err := checkRun(&l.cfg.Config, &messages.Run{Prompt: messages.Prompt{Content: params.Content}}); err != nil {
		return err
	}
	response, err := l.rpc.call(ctx, wire.MethodSteer, params, l.cfg.RequestTimeout)
	var result wire.SteerResult
	if err != nil && ctx.Err() == nil {
		return cmp.Or(unsentCause(err), err)
	} else if err != nil || wire.Decode(response, &result) != nil || !result.Accepted {
		return messages.ErrNoRun
	}
	return nil
}
