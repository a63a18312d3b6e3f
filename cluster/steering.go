package cluster

import (
	"context"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// sendSteering sends the caller's steering messages to the node, one at a time. It returns when
// replies is closed, with the message that is then unanswered, if there is one.
func (c *clientCall) sendSteering(steering <-chan messages.Steering, replies <-chan error) (unanswered chan<- error) {
	for {
		next := steering
		if unanswered != nil {
			next = nil
		}
		select {
		case s := <-next:
			unanswered = s.Reply
			c.out.add(recordSteering, 0, []byte(s.Text))
		case err, open := <-replies:
			if !open {
				return unanswered
			} else if unanswered != nil {
				unanswered <- err
				unanswered = nil
			}
		}
	}
}

func decodeSteered(body []byte) error {
	var answer reply[any]
	if err := unmarshal(body, &answer); err != nil {
		return malformed(err)
	}
	return answer.Err.Decode()
}

// steer passes a client's steering message to the run, and tells the client what became of it.
func (r *relay) steer(ctx context.Context, text string) {
	replied := make(chan error, 1)
	select {
	case r.steering <- messages.Steering{Text: text, Reply: replied}:
	case <-ctx.Done():
		replied <- harness.ErrNoRun
	}
	r.out.add(recordSteered, 0, encodeReply(nil, <-replied, harness.Usage{}))
}
