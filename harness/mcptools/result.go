package mcptools

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/internal/schema"
)

// text returns a result as the model reads it.
func text(result *mcp.CallToolResult) string {
	var parts []string
	for _, content := range result.Content {
		parts = append(parts, contentText(content))
	}
	if result.StructuredContent != nil {
		// Most servers repeat it as text, and once is enough.
		structured := encode(result.StructuredContent)
		if !slices.ContainsFunc(parts, func(part string) bool { return reencode(part) == structured }) {
			parts = append(parts, structured)
		}
	}
	return cmp.Or(strings.Join(parts, "\n"), "(no output)")
}

func contentText(content mcp.Content) string {
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text
	case *mcp.ResourceLink:
		return fmt.Sprintf("[resource %q at %s]", c.Name, c.URI)
	case *mcp.ImageContent:
		return omitted("an image", c.MIMEType, c.Data)
	case *mcp.AudioContent:
		return omitted("audio", c.MIMEType, c.Data)
	case *mcp.EmbeddedResource:
		if r := c.Resource; r != nil && len(r.Blob) > 0 {
			return omitted("the resource "+r.URI, r.MIMEType, r.Blob)
		} else if r != nil {
			return fmt.Sprintf("[resource %s]\n%s", r.URI, r.Text)
		}
	}
	return "[not shown: content that is not text]"
}

func omitted(what, mimeType string, data []byte) string {
	return fmt.Sprintf("[not shown: %s, %s, %d bytes]", what, cmp.Or(mimeType, "of unknown type"), len(data))
}

// reencode returns JSON with sorted keys and no spaces, or "" for other text.
func reencode(text string) string {
	value, err := schema.Decode[any](json.RawMessage(text))
	if err != nil {
		return ""
	}
	return encode(value)
}
