package mcptools

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"

	"github.com/troupe/troupe/wire"
)

const maxName = 64

var (
	notInName = regexp.MustCompile(`[^\w-]`)
	reserved  = []string{"", wire.QuestionTool, wire.AnswerTool, "run_code"}
)

// modelName returns what the model calls a tool. It does not depend on the server's
// other tools, so a name in a stored conversation or an approval rule keeps its meaning.
func modelName(prefix, name string) string {
	if prefix != "" {
		name = prefix + "__" + name
	}
	valid := notInName.ReplaceAllString(name, "_")
	if valid == name && len(name) <= maxName && !slices.Contains(reserved, name) {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("_%x", hash[:4])
	return valid[:min(len(valid), maxName-len(suffix))] + suffix
}
