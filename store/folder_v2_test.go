package store_test

import (
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

// Every release must open what earlier ones stored.
func TestStoredFolderOpens(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.CopyFS(s.dir, os.DirFS("../testdata/state-v2")))
	v1 := newSite(t)
	must.OK(t, os.CopyFS(v1.dir, os.DirFS("../testdata/state-v1")))

	must.Equal(t, s.ids(), "Torn/../tail stored")
	must.Equal(t, s.read("stored"), v1.read("stored"))
	must.Equal(t, s.info("stored").Workspace, "/tmp/troupe-stored")
	must.Equal(t, s.info("stored").Updated.UnixMilli(), 1_798_752_740_000)
	must.True(t, s.info("deleted").Revision != "", "the marker is found")

	torn := s.read("Torn/../tail")
	must.Equal(t, strings.Count(torn, "\n"), 2)
	s.write("Torn/../tail", "more")
	must.Equal(t, s.read("Torn/../tail"), torn+"more")
}
