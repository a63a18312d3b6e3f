package host

import (
	"context"
	"sync/atomic"
)

// A Scope is what only a run's runtime knows, and the runs that its tools start must inherit. The caller makes it,
// and the driver finds it in the run's context. On a cluster the client and the node each have one, and keep them in step.
type Scope struct {
	Meter
	dir atomic.Value // of string
}

type scopeKey struct{}

// NewScope returns the Scope of a run. If another run's tool has started it, that run's is outer, and End must be called.
func NewScope(budget *int, outer *Scope) *Scope {
	s := &Scope{Meter: Meter{budget: budget}}
	if outer != nil {
		outer.adopt(&s.Meter)
	}
	return s
}

// WithScope returns the context for a run that has s. A nil s hides the one that ctx has.
func WithScope(ctx context.Context, s *Scope) context.Context {
	return context.WithValue(ctx, scopeKey{}, s)
}

// ScopeOf returns the Scope in a run's context. A run that was sent straight to the actors has none, and gets a new one.
func ScopeOf(ctx context.Context, budget *int) *Scope {
	if s, _ := ctx.Value(scopeKey{}).(*Scope); s != nil {
		return s
	}
	return NewScope(budget, nil)
}

// Dir returns the working directory that the run or its conversation was given, or "" for the default.
func (s *Scope) Dir() string {
	dir, _ := s.dir.Load().(string)
	return dir
}

// SetDir sets what Dir returns.
func (s *Scope) SetDir(dir string) { s.dir.Store(dir) }
