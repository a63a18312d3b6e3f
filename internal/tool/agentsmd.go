package tool

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox/gitguard"
)

const maxAgentsMD = 128 << 10

// AgentsMD returns sections of instructions with the AGENTS.md in dir, after those above it in its repository.
func AgentsMD(dir string) string {
	var sections strings.Builder
	dir = disk.Resolve(dir)
	for _, path := range gitguard.Find(dir).Above(dir, "AGENTS.md") {
		sections.WriteString(agentsMD(filepath.Dir(path), filepath.Dir(path)))
	}
	return sections.String() + agentsMD(dir, "your working directory")
}

// agentsMD returns "" if dir has no such file. An agent may have written it, so it is not followed out of dir, nor waited for if it is a pipe.
func agentsMD(dir, where string) string {
	root, err := os.OpenRoot(dir + disk.AsFolder)
	if err != nil {
		return ""
	}
	defer root.Close() //nolint:errcheck // it was only read
	file, _, err := disk.OpenRegular(root.OpenFile, "AGENTS.md")
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // it was only read
	content, _ := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxAgentsMD))
	text := strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(string(content), ""), "\r\n", "\n"))
	switch {
	case text == "":
		return ""
	case len(content) == maxAgentsMD:
		text += "\n[The file goes on. Read the rest if you need it.]"
	}
	return "\n\nThe AGENTS.md in " + where + " has these instructions:\n\n" + text
}
