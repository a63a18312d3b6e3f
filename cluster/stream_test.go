package cluster

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
)

func TestRecordsArriveWholeHoweverTheyAreCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sender, receiver := newStream(), newStream()
		var want []record
		for _, parts := range rapid.SliceOf(rapid.SliceOf(rapid.SliceOf(rapid.Byte()))).Draw(t, "bodies") {
			r := record{rapid.Byte().Draw(t, "kind"), rapid.Uint64().Draw(t, "id"), bytes.Join(parts, nil)}
			sender.add(r.kind, r.id, parts...)
			want = append(want, r)
		}
		for offset := int64(0); offset < sender.end(); {
			chunk, _ := sender.readChunk(t.Context(), offset, rapid.IntRange(1, 50).Draw(t, "limit"))
			if !receiver.writeChunk(offset, chunk) {
				t.Fatalf("a gap at %d", offset)
			}
			if rapid.Bool().Draw(t, "confirmed") { // or else it is sent again
				offset = receiver.end()
			}
			for got, ok, _ := receiver.tryNext(); ok; got, ok, _ = receiver.tryNext() {
				if got.kind != want[0].kind || got.id != want[0].id || !bytes.Equal(got.body, want[0].body) {
					t.Fatalf("got %v, want %v", got, want[0])
				}
				want = want[1:]
			}
		}
		if len(want) > 0 || receiver.buffered() > 0 {
			t.Fatalf("%d records are missing, and %d bytes are left", len(want), receiver.buffered())
		}
	})
}

func TestClosedStreamSeesNoGapInWhatItDiscards(t *testing.T) {
	s := newStream()
	must.True(t, !s.writeChunk(2, []byte("cd")), "an open stream refuses a gap")
	s.close()
	must.True(t, s.writeChunk(0, []byte("ab")) && s.writeChunk(2, []byte("cd")), "chunks in order are accepted")
	must.Equal(t, s.buffered(), 0)
}
