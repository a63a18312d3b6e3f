//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// A request comes from the client. For a prompt, it also tracks how many notifications have been sent.
type request struct {
	ID     json.RawMessage
	Method string
	Params struct {
		SessionID     string
		ContentBlocks []struct{ Text string }
	}
	sent  int
	delta string
}

// serveFake is a fake runtime that is faster than either client. It waits until it has
// firstBatch prompts, and then sends one notification for each turn, round-robin.
func serveFake(notifications, firstBatch int) {
	requests := make(chan *request, 1<<14)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			r := new(request)
			must.Get(0, json.Unmarshal(lines.Bytes(), r))
			requests <- r
		}
		os.Exit(0)
	}()

	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	var turns []*request
	for {
		for len(requests) > 0 || len(turns) < firstBatch {
			if len(requests) == 0 {
				must.Get(0, out.Flush())
			}
			r, result := <-requests, `{"serverInfo":{"name":"fake","version":"0"}}`
			switch r.Method {
			case wire.MethodShutdown:
				os.Exit(0)
			case wire.MethodPrompt:
				turns, result = append(turns, r), `{"messageId":"m"}`
			}
			must.Get(fmt.Fprintf(out, `{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", r.ID, result))
		}
		firstBatch = 1
		turns = slices.DeleteFunc(turns, func(r *request) bool {
			must.Get(out.WriteString(r.next(notifications)))
			return r.sent == notifications
		})
	}
}

func (r *request) next(total int) string {
	event := func(eventType, data string) string {
		return fmt.Sprintf(`{"jsonrpc":"2.0","method":"session.event","params":{"sessionId":%q,"event":{"type":%q,"seq":%d,"time":1798749206539,"data":%s}}}`+"\n",
			r.Params.SessionID, eventType, r.sent, data)
	}
	switch r.sent++; r.sent {
	case 1:
		return event(wire.EventInboxSpliced, `{"inserted":[{"id":"m"}]}`)
	case total - 2:
		answer := r.Params.ContentBlocks[0].Text
		return event(wire.EventAssistantMessage, fmt.Sprintf(`{"message":{"content":[{"type":"text","text":%q}]},"usage":{"inputTokens":10,"outputTokens":5}}`, answer))
	case total - 1:
		return event(wire.EventTurnEnd, `{"reason":{"kind":"completed"}}`)
	case total:
		return fmt.Sprintf(`{"jsonrpc":"2.0","method":"session.status","params":{"sessionId":%q,"status":"idle"}}`+"\n", r.Params.SessionID)
	case 2:
		r.delta = event(wire.EventAssistantChunk, `{"turn":1,"step":1,"chunk":{"type":"text-delta","index":0,"text":"a few words "}}`)
	}
	return r.delta
}
