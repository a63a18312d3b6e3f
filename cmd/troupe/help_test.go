package main

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestHelpGroupsFlagsByPurpose(t *testing.T) {
	_, flags, _ := strings.Cut(invoke(t, "batch", "--help").exits(exitOK).stdout.String(), "Common flags:\n")
	common, rest, _ := strings.Cut(flags, "\n\n")
	must.Contain(t, common, "--out ", "--parallel ", "--resume ", "--model ")
	must.True(t, strings.Count(common, "\n") < 10, "each other flag has a group, but the common ones are:\n%s", common)
	_, sandbox, _ := strings.Cut(rest, "Sandbox flags:\n")
	sandbox, _, _ = strings.Cut(sandbox, "\n\n")
	must.Contain(t, sandbox, "--network ", "--no-sandbox ")
	must.Contain(t, invoke(t, "install", "--help").exits(exitOK).stdout.String(), "\nFlags:\n")
}
