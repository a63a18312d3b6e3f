package mcptools

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/schema"
	"github.com/troupe/troupe/internal/tool"
)

// output returns a result as the model gets it: its text, and then its images.
func output(result *mcp.CallToolResult) any {
	var images []harness.Block
	for _, content := range result.Content {
		if mimeType, data := image(content); data != nil {
			images = append(images, harness.Image(mimeType, data))
		}
	}
	if images == nil {
		return text(result) // a Block would be encoded whole, before it is cut
	}
	return slices.Insert(images, 0, harness.Text(strings.ToValidUTF8(text(result), "\uFFFD")))
}

// image returns content's image, or nil data if it has none. SVG is text.
func image(content mcp.Content) (mimeType string, data []byte) {
	switch c := content.(type) {
	case *mcp.ImageContent:
		return c.MIMEType, c.Data
	case *mcp.EmbeddedResource:
		if r := c.Resource; r != nil && strings.HasPrefix(r.MIMEType, "image/") && r.MIMEType != "image/svg+xml" {
			return r.MIMEType, r.Blob
		}
	}
	return "", nil
}

// text returns a result as the model reads it.
func text(result *mcp.CallToolResult) string {
	var parts []string
	for _, content := range result.Content {
		parts = append(parts, contentText(content))
	}
	joined := strings.Join(parts, "\n")
	// After a text that is cut, the model would see nothing of the structured content.
	if hasStructured(result) && len(joined) <= tool.MaxOutput && !isRepeated(result.StructuredContent, parts) {
		joined = strings.Join(append(parts, encode(result.StructuredContent)), "\n")
	}
	return cmp.Or(joined, "(no output)")
}

// hasStructured is false for null, which the SDK gives as raw JSON, and many servers send in place of nothing.
func hasStructured(result *mcp.CallToolResult) bool {
	raw, _ := result.StructuredContent.(json.RawMessage)
	return result.StructuredContent != nil && string(raw) != "null"
}

// isRepeated reports whether parts have all of a result's structured content, as they do with most servers.
// Many wrap a text or a list in an object of one field, and give each item of a list a part of its own.
func isRepeated(structured any, parts []string) bool {
	said := map[string]bool{}
	for _, part := range parts {
		said[encode(part)], said[reencode(part)] = true, true
	}
	var has func(value any) bool
	has = func(value any) bool {
		if said[encode(value)] {
			return true
		}
		switch value := value.(type) {
		case map[string]any:
			return len(value) == 1 && has(slices.Collect(maps.Values(value))[0])
		case []any:
			return len(value) > 0 && !slices.ContainsFunc(value, func(item any) bool { return !has(item) })
		}
		return false
	}
	return has(structured)
}

func contentText(content mcp.Content) string {
	if mimeType, data := image(content); data != nil {
		return fmt.Sprintf("[an image, %s]", mimeType)
	}
	switch c := content.(type) {
	case *mcp.TextContent:
		return c.Text
	case *mcp.ResourceLink:
		return fmt.Sprintf("[resource %q at %s]", c.Name, c.URI)
	case *mcp.AudioContent:
		return omitted("audio", c.MIMEType, c.Data)
	case *mcp.EmbeddedResource:
		if r := c.Resource; r != nil && (!utf8.Valid(r.Blob) || slices.Contains(r.Blob, 0)) {
			return omitted("the resource "+r.URI, r.MIMEType, r.Blob)
		} else if r != nil {
			return fmt.Sprintf("[resource %s]\n%s%s", r.URI, r.Text, r.Blob)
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
