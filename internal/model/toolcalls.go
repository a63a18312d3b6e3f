package model

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// A callDelta is a piece of a tool call. Any field may be missing or null.
type callDelta struct {
	Index    looseString `json:"index"`
	ID       looseString `json:"id"`
	Function struct {
		Name      looseString    `json:"name"`
		Arguments jsontext.Value `json:"arguments"`
	} `json:"function"`
	Extra jsontext.Value `json:"extra_content"` // Gemini's thought signature
}

type toolCall struct {
	index, id, name string
	arguments       joiner
	extra           string
	renamed         bool // the name came again after the latest arguments
}

// toolCalls are a reply's calls so far. An index alone cannot tell them apart:
// some servers send none, and some give every call the same.
type toolCalls []*toolCall

// add takes in a piece, and returns by how many bytes the calls grew.
func (calls *toolCalls) add(delta *callDelta) int {
	index, id, name := string(delta.Index), validText(string(delta.ID)), validText(string(delta.Function.Name))
	arguments := delta.Function.Arguments
	switch {
	case arguments.Kind() == 'n', len(arguments) == 0:
		arguments = jsontext.Value(`""`)
	case arguments.Kind() != '"': // the arguments themselves, in place of their text
		arguments, _ = jsontext.AppendQuote(nil, arguments)
	}
	hasArguments := len(arguments) > len(`""`)
	if id == "" && name == "" && !hasArguments && (!isSet(delta.Extra) || len(*calls) == 0) {
		return 0
	}

	grown := 0
	call := calls.latest(index, id)
	if call == nil || call.isFollowedBy(id, name, arguments) {
		next := &toolCall{index: index}
		if call != nil && name == "" {
			next.name = call.name
		}
		call, *calls = next, append(*calls, next)
		grown += len(index) + len(call.name)
	}
	if call.id == "" {
		call.id = id
		grown += len(id)
	}
	if isSet(delta.Extra) {
		call.extra = validText(string(delta.Extra))
	}
	call.renamed = !hasArguments && (call.renamed || name != "" && name == call.name)
	if name != call.name {
		call.name += name
		grown += len(name)
	}
	return grown + len(call.arguments.add(arguments))
}

// latest returns the last call with that index and id, or else the last with that index.
// An empty index matches any.
func (calls toolCalls) latest(index, id string) (found *toolCall) {
	for _, call := range slices.Backward(calls) {
		if index != "" && call.index != index {
			continue
		}
		if id == "" || id == call.id {
			return call
		}
		found = cmp.Or(found, call)
	}
	return found
}

// isFollowedBy reports whether a piece with c's index starts another call.
func (c *toolCall) isFollowedBy(id, name string, arguments []byte) bool {
	switch {
	case c.name == "":
		return false
	case name != "" && id != "" && c.id != "" && id != c.id:
		return true
	case name != "" && name != c.name:
		return c.arguments.String() != "" // before the arguments, it is the rest of the name
	}
	// Some servers repeat the name in every piece, so only a second object shows a second call.
	return (name != "" || c.renamed) && bytes.HasPrefix(arguments, []byte(`"{`)) && isObject([]byte(c.arguments.String()))
}

// blocks returns the calls, each with a name and an id of its own.
func (calls toolCalls) blocks() []Block {
	var blocks []Block
	used := map[string]bool{}
	for _, call := range calls {
		block := Block{Type: BlockToolCall, ID: call.id, Name: call.name, Arguments: call.arguments.String(), Opaque: call.extra}
		if isBlank(block.ID) || used[block.ID] {
			block.ID = "call_" + rand.Text()
		}
		if isBlank(block.Name) {
			block.Name = unknownTool
		}
		used[block.ID] = true
		blocks = append(blocks, block)
	}
	return blocks
}
