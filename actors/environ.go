package actors

import (
	"os"
	"slices"

	"github.com/troupe/troupe/internal/environ"
)

// hostOnly names the variables that neither a runtime nor its tools get.
func (l *Launch) hostOnly() []string {
	if l.Hosted {
		return environ.Secrets()
	}
	return []string{environ.Store} // it calls its model itself
}

// toolEnviron returns the variables that a sandbox chooses from.
func (l *Launch) toolEnviron() []string {
	pairs := l.Env
	if pairs == nil {
		pairs = os.Environ()
	}
	return environ.Without(slices.Concat(pairs, l.AddEnv), l.hostOnly())
}
