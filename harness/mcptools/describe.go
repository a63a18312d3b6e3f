package mcptools

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/internal/schema"
)

const (
	draft7    = "http://json-schema.org/draft-07/schema#"
	anyObject = `{"type":"object","properties":{},"additionalProperties":true}`
)

// notAtTheTop has the keywords for which OpenAI refuses the whole request, if they stand at the top of a tool's schema.
var notAtTheTop = []string{"anyOf", "oneOf", "allOf", "enum", "not"}

// describe returns what the model is told about a tool.
func describe(tool *mcp.Tool) (description string, parameters json.RawMessage, err error) {
	given, isObject := tool.InputSchema.(map[string]any)
	fields := map[string]any{"type": "object"} // some servers leave it out
	maps.Copy(fields, given)
	if !isObject && tool.InputSchema != nil || fields["type"] != "object" {
		return "", nil, errors.New("its input schema does not describe an object")
	}
	// Servers name drafts loosely, so each is read as the nearer of draft-07 and 2020-12, the default.
	if draft, _ := fields["$schema"].(string); strings.Contains(draft, "/draft-0") {
		fields["$schema"] = draft7
	} else {
		delete(fields, "$schema")
	}
	parameters, description = json.RawMessage(encode(fields)), cmp.Or(tool.Description, tool.Title)
	refused := slices.ContainsFunc(notAtTheTop, func(keyword string) bool { return fields[keyword] != nil })
	if _, err := schema.Parse(parameters); err != nil || refused {
		description = fmt.Sprintf("%s\n\nIts arguments must pass this JSON Schema: %s", description, parameters)
		parameters = json.RawMessage(anyObject)
	}
	return description, parameters, nil
}

// encode returns the JSON of a value that was decoded from JSON, which cannot fail.
func encode(value any) string {
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSpace(b.String())
}
