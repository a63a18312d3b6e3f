package fakeruntime

import (
	"slices"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// A draft is a reply as it is streamed. It sends the session's chunks.
type draft struct {
	session *session
	blocks  []model.Block // that the current attempt has started
}

func (d *draft) add(item modelItem) {
	if item.Wait != nil {
		d.wait(item.Wait)
		return
	}
	i := d.index(item.Kind)
	d.blocks[i].Text += item.Text
	d.send(object{"type": item.Kind + "-delta", "index": i, "text": item.Text})
}

func (d *draft) wait(w *model.Wait) {
	Notify(wire.ModelWaiting, struct {
		SessionID string `json:"sessionId"`
		*model.Wait
	}{d.session.id, w})
	if w.Failure != nil {
		d.fail(w.Failure)
		d.session.stepEvent(wire.EventRetry, object{"provider": wire.HostedProvider, "retry": w.Attempt, "delayMs": w.DelayMS, "failure": w.Failure})
	}
}

// fail ends an attempt, whose deltas are then void.
func (d *draft) fail(failure *model.Error) {
	d.blocks = nil
	d.send(object{"type": "finish", "reason": object{"kind": failed, "failure": failure}})
}

// finish ends the stream with the blocks of the checked reply, whatever the deltas said.
func (d *draft) finish(reply *model.Reply) {
	for _, block := range reply.Content {
		i := d.index(block.Type)
		if block.Type == model.BlockToolCall {
			d.send(object{"type": "tool-call-delta", "index": i, "id": block.ID, "name": block.Name, "argumentsDelta": block.Arguments})
		}
		d.send(object{"type": "block-end", "index": i, "block": block})
	}
	d.send(object{"type": "usage", "usage": reply.Usage})
	d.send(object{"type": "finish", "reason": object{"kind": reply.Finish}})
}

// index returns the place of the block of a type, and starts it if it is new. Each tool call is new.
func (d *draft) index(blockType string) int {
	i := slices.IndexFunc(d.blocks, func(b model.Block) bool { return b.Type == blockType })
	if i < 0 || blockType == model.BlockToolCall {
		i, d.blocks = len(d.blocks), append(d.blocks, model.Block{Type: blockType})
		d.send(object{"type": "block-start", "index": i, "blockType": blockType})
	}
	return i
}

func (d *draft) send(chunk object) {
	d.session.stepEvent(wire.EventAssistantChunk, object{"chunk": chunk})
}
