package dsh

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

// The actors never close the session of a one-shot run that was cancelled before it began.
func TestASessionThatNeverOpensIsNotKept(t *testing.T) {
	r := &Runtime{sessions: map[string]*session{}}
	r.Session("unused")
	must.Equal(t, len(r.sessions), 0)
}
