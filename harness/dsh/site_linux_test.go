package dsh_test

import (
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

// onBothProfiles runs test once on each of dsh's profiles.
func onBothProfiles(t *testing.T, test func(*testing.T, *site)) {
	for _, profile := range []string{"sdk", "sdk-minimal"} {
		t.Run(profile, func(t *testing.T) { test(t, newSite(t, profile)) })
	}
}

// logs returns the folder of each session that has a log.
func (s *site) logs() []string {
	return must.Get(filepath.Glob(filepath.Join(s.Home, "sessions", "*", "*")))
}
