//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// A request is also the turn that a prompt begins.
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

// servePeer is a fake that is faster than either client. It holds back until
// together prompts have come, and then sends one notification of each turn in rotation.
func servePeer(notifications, together int) {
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
		for len(requests) > 0 || len(turns) < together {
			if len(requests) == 0 {
				must.Get(0, out.Flush())
			}
			r, result := <-requests, `{"serverInfo":{"name":"peer","version":"0"}}`
			switch r.Method {
			case wire.MethodShutdown:
				os.Exit(0)
			case wire.MethodPrompt:
				turns, result = append(turns, r), `{"messageId":"m"}`
			}
			must.Get(fmt.Fprintf(out, `{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", r.ID, result))
		}
		together = 1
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
		answer := strings.TrimPrefix(r.Params.ContentBlocks[0].Text, "!say ")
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
