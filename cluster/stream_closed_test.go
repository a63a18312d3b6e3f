package cluster

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestClosedStreamSeesNoGapInWhatItDiscards(t *testing.T) {
	s := newStream()
	must.True(t, !s.writeChunk(2, []byte("cd")), "an open stream refuses a gap")
	s.close()
	must.True(t, s.writeChunk(0, []byte("ab")) && s.writeChunk(2, []byte("cd")), "chunks in order are accepted")
	must.Equal(t, s.buffered(), 0)
}
