package actors

import (
	"os"
	"slices"
	"strings"
)

// storeVariable is where the command finds its database's URL, which may have a password.
const storeVariable = "TROUPE_STORE"

// hostOnly names the variables that neither a runtime nor its tools get.
func (l *Launch) hostOnly() []string {
	if l.Hosted {
		return []string{storeVariable, keyVariable, urlVariable}
	}
	return []string{storeVariable} // it calls its model itself
}

// toolEnviron returns the variables that a sandbox chooses from.
func (l *Launch) toolEnviron() []string {
	environ := l.Env
	if environ == nil {
		environ = os.Environ()
	}
	return slices.DeleteFunc(slices.Concat(environ, l.AddEnv), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(l.hostOnly(), strings.ToUpper(name)) // Windows ignores case
	})
}
