package tool

import (
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxAgentsMD = 128 << 10

// AgentsMD returns a section of instructions with the AGENTS.md in dir, or "" if there is none.
// An agent may have written the file, so it is not followed out of dir, nor waited for if it is a pipe.
func AgentsMD(dir string) string {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ""
	}
	defer root.Close() //nolint:errcheck // it was only read
	file, err := root.OpenFile("AGENTS.md", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close() //nolint:errcheck // it was only read
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxAgentsMD))
	text := strings.TrimSpace(strings.ReplaceAll(strings.ToValidUTF8(string(content), ""), "\r\n", "\n"))
	switch {
	case text == "":
		return ""
	case len(content) == maxAgentsMD:
		text += "\n[The file goes on. Read the rest if you need it.]"
	}
	return "\n\nThe AGENTS.md in your working directory has these instructions:\n\n" + text
}
