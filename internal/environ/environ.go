// Package environ names the variables that only the host may see.
package environ

import (
	"slices"
	"strings"
)

// Each of these may hold a credential.
const (
	APIKey  = "DEEPSEEK_API_KEY"
	BaseURL = "DEEPSEEK_BASE_URL"
	Store   = "TROUPE_STORE" // the command's database
)

// Secrets returns all their names.
func Secrets() []string { return []string{APIKey, BaseURL, Store} }

// Without removes the variables that have these names from pairs, in place.
func Without(pairs, names []string) []string {
	return slices.DeleteFunc(pairs, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(names, strings.ToUpper(name)) // Windows ignores case
	})
}
