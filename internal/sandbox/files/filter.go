package files

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// These bound the time of one match, which cannot be interrupted.
const (
	maxPattern      = 2000
	maxAlternatives = 256
)

// A filter is a valid glob pattern for paths that are relative to the folder being searched.
type filter string

// newFilter checks the argument of that name. A pattern without a slash matches a file's name, at any depth.
func newFilter(argument, pattern string) (filter, error) {
	switch {
	case strings.TrimSpace(pattern) == "" || len(pattern) > maxPattern:
		return "", fmt.Errorf("%s must have 1 to %d bytes, and not be blank", argument, maxPattern)
	case pattern[0] == '!':
		return "", fmt.Errorf(`%s cannot be negated; write \! for a name that starts with "!"`, argument)
	case !doublestar.ValidatePattern(pattern):
		return "", fmt.Errorf(`%s is not a valid glob: a [ or a { is not closed, or it has a stray } or \`, argument)
	}
	alternatives := 1
	for group := range strings.SplitSeq(pattern, "{") {
		if alternatives *= 1 + strings.Count(group, ","); alternatives > maxAlternatives {
			return "", fmt.Errorf("%s has more than %d combinations of {a,b} alternatives", argument, maxAlternatives)
		}
	}
	if !strings.Contains(pattern, "/") {
		pattern = "**/" + pattern
	}
	return filter(strings.TrimPrefix(pattern, "./")), nil
}

func (f filter) matches(rel string) bool {
	if name, ok := strings.CutPrefix(string(f), "**/"); ok && !strings.Contains(name, "/") {
		return doublestar.MatchUnvalidated(name, filepath.Base(rel)) // the same, but quicker
	}
	return doublestar.MatchUnvalidated(string(f), filepath.ToSlash(rel))
}

// narrow moves the plain folders at the filter's start to path, so that no others are searched.
func (f filter) narrow(path string) (string, filter) {
	base, rest := doublestar.SplitPattern(string(f))
	if filepath.IsAbs(base) {
		return base, filter(rest)
	}
	return filepath.Join(path, base), filter(rest)
}
