package main

import (
	"strings"
	"testing"
)

func TestALocalModelNeedsNoKeyAndTakesAWindow(t *testing.T) {
	troupe := onBundled(t)
	t.Setenv(keyVariable, "")
	troupe("run", "!say hi").exits(exitOK)
	troupe("run", "--context-window", "1000", strings.Repeat("word ", 5000)).exits(exitFailed, "context window 1000")
	troupe("run", "--context-window", "-1", "hi").exits(exitUsage, "negative")
	troupe("run", "--context-window", "1000", "--runtime", "dsh", "hi").exits(exitUsage, "bundled runtime only")
}
