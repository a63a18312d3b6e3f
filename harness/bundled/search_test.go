package bundled_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestGlobAndGrep(t *testing.T) {
	s, outside := newSite(t), t.TempDir()
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "notes.txt"), []byte("hay\r\nneedle\r\n"), 0o600))
	must.OK(t, os.WriteFile(filepath.Join(outside, "secret.txt"), []byte("needle outside"), 0o600))
	h := s.harness(harness.Config{})
	runtest.Expect(t, h, `!tool glob {"pattern":"**/*.{txt,md}"}`, "notes.txt")
	runtest.Expect(t, h, `!tool grep {"pattern":"^needle$","include":"*.txt"}`, "notes.txt\nLine 2: needle")

	grepOutside := fmt.Sprintf(`!tool grep {"pattern":"needle","path":%q}`, outside)
	must.Contain(t, runtest.Answer(t, h, grepOutside).FinalResponse, "Sandbox.ReadPaths")
	allowed := harness.Agent{Tools: []harness.Tool{harness.Grep}, Sandbox: harness.Sandbox{ReadPaths: []string{outside}}}
	must.Contain(t, runtest.Answer(t, h, grepOutside, harness.WithAgent(allowed)).FinalResponse, "needle outside")
}
