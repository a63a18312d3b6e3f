package wire_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

const delta = `{"jsonrpc":"2.0","method":"session.event","params":{"sessionId":"oneshot-ABCDEFGHIJKLMNOPQRSTUVWXYZ","event":{"type":"assistant/chunk","seq":19,"time":1798749206539,"data":{"turn":1,"step":2,"chunk":{"type":"text-delta","index":0,"text":"some words "}}}}}`

var seeds = []string{
	delta,
	` { "params" : { "event" : { "data" : [ 1 ] , "type" : "a\/b" } , "s\u0065ssionId" : "\u4e16" } , "method" : "session.event" } ` + "\r",
	`{"method":"session.event","params":{"sessionId":"a","event":{"type":"x"}},"params":{"sessionId":"b","event":7}}`,
	`{"method":"session.event","params":{"event":{"data":{"sessionId":"inner","type":"inner"},"type":"\ud83d` + "\u2028" + `"}}}`,
	`{"method":"subagent.started","params":{"parentSessionId":"p","childSessionId":"c","sessionId":"s"}}`,
	`{"id":1,"result":null,"error":null}`, `{"id":"a","error":{"code":1}}`, `{"id":-1.5,"method":"m"}`, `{"id":null,"method":"m"}`,
	`{"id":{},"result":1}`, `{"method":1}`, `{"method":"m"} x`, `{"method":"m"}{}`, `{"method":"m",}`, `{"method"}`, `{"method":"m"`,
	"\ufeff" + `{"method":"m"}`, ``, `null`, `[1]`, `banner`, `{}`,
	`{"method":"m","x":[0,-1.5e3,true,null,"\"\\",[],{}]}`, `{"method":"m","x":01}`, `{"method":"m","x":[1,]}`, `{"method":"m","x":"\q"}`,
	`{"method":"m","x":}`, `{"method":"m",1:2}`, `{"method":"m"}` + "\x00", `{"method":"` + "\t" + `"}`,
}

// frames feeds stream to a Framer in pieces of the given size.
func frames(stream []byte, limit, piece int) (all []wire.Frame, skipped int, err error) {
	framer := wire.NewFramer(limit)
	for chunk := range slices.Chunk(stream, piece) {
		scratch := bytes.Clone(chunk)
		if all, err = framer.Append(all, scratch); err != nil {
			return all, framer.Skipped(), err
		}
		clear(scratch) // a reader uses its buffer again
	}
	all = framer.End(all)
	return all, framer.Skipped(), nil
}

// fullDecode is the slow, plain way to read a line.
func fullDecode(line []byte) (frame wire.Frame, ok bool) {
	object := func(raw []byte) (fields map[string]json.RawMessage) {
		_ = json.Unmarshal(raw, &fields)
		return fields
	}
	text := func(raw []byte) (s string) {
		_ = json.Unmarshal(raw, &s)
		return s
	}
	top := object(bytes.TrimPrefix(line, []byte("\ufeff")))
	params := object(top["params"])
	frame.Method, frame.Params, frame.SessionID = text(top["method"]), top["params"], text(params["sessionId"])
	switch frame.Method {
	case wire.SessionEvent:
		event := object(params["event"])
		frame.Event = wire.Event{Type: text(event["type"]), Data: event["data"], Raw: params["event"]}
	case wire.SubagentStarted, wire.SubagentFinished:
		frame.SessionID = text(params["parentSessionId"])
	}
	if id := top["id"]; id != nil && strings.ContainsRune(`"-0123456789`, rune(id[0])) {
		frame.RPC = &wire.RPC{ID: id, Result: top["result"]}
		if object(top["error"]) != nil {
			frame.RPC.Error = top["error"]
		}
	}
	return frame, frame.Method != "" || frame.RPC != nil
}

func FuzzScan(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		line, _, _ = bytes.Cut(line, []byte{'\n'})
		got, _, err := frames(line, len(line), len(line)+1)
		must.OK(t, err)
		want, ok := fullDecode(line)
		must.True(t, (len(got) == 1) == ok, "the scan and the full decode agree on %q (scanned %d frames, decoded ok: %v)", line, len(got), ok)
		if !ok {
			return
		}
		if !utf8.Valid(line) { // the scan leaves bad bytes in names, where a full decode replaces them
			want.Method, want.SessionID, want.Event.Type = got[0].Method, got[0].SessionID, got[0].Event.Type
		}
		if !reflect.DeepEqual(got[0], want) {
			t.Fatalf("scanned %+v, decoded %+v", got[0], want)
		}
	})
}

// Whatever the chunk size, a stream gives the frames of its lines, up to the first line that is too long.
func FuzzFramer(f *testing.F) {
	stream := []byte(strings.Join(seeds, "\n"))
	f.Add(stream, uint16(1), uint16(1000))
	f.Add(stream, uint16(7), uint16(len(delta)))
	f.Add(stream, uint16(4096), uint16(len(delta)-1))
	f.Fuzz(func(t *testing.T, stream []byte, piece, limit uint16) {
		var want []wire.Frame
		var wantSkipped int
		var wantErr error
		for line := range bytes.Lines(stream) {
			if len(bytes.TrimSuffix(line, []byte{'\n'})) > int(limit) {
				wantErr = wire.ErrFrameTooLarge
				break
			}
			alone, _, _ := frames(line, len(line), len(line))
			want, wantSkipped = append(want, alone...), wantSkipped+1-len(alone)
		}
		got, skipped, err := frames(stream, int(limit), max(1, int(piece)))
		must.Is(t, err, wantErr)
		must.Equal(t, skipped, wantSkipped)
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestOneAllocationPerNotification(t *testing.T) {
	framer, line, batch := wire.NewFramer(1<<20), []byte(delta+"\n"), make([]wire.Frame, 0, 1)
	must.Equal(t, testing.AllocsPerRun(100, func() { must.Get(framer.Append(batch, line)) }), 1)
}

func BenchmarkFramer(b *testing.B) {
	framer, line, batch := wire.NewFramer(1<<20), []byte(delta+"\n"), make([]wire.Frame, 0, 1)
	b.SetBytes(int64(len(line)))
	b.ReportAllocs()
	for b.Loop() {
		must.Get(framer.Append(batch, line))
	}
}

func BenchmarkChunk(b *testing.B) {
	var n wire.Notification
	must.OK(b, json.Unmarshal([]byte(delta), &n))
	b.ReportAllocs()
	for b.Loop() {
		n.Event.Chunk()
	}
}

func TestNestingIsBounded(t *testing.T) {
	for depth, want := range map[int]int{9_999: 1, 10_000: 0, 5_000_000: 0} {
		line := []byte(`{"method":"m","params":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + "}")
		got, _, _ := frames(line, len(line), len(line))
		must.Equal(t, len(got), want)
	}
}
