package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// An mcpConfig is one entry of an "mcpServers" object.
type mcpConfig struct {
	Type     string `json:"type"` // "stdio", "http" or "sse", once it is resolved
	Disabled bool   `json:"disabled"`
	Enabled  *bool  `json:"enabled"`

	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
	Cwd     string            `json:"cwd"`

	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`

	// Other has the fields of other clients.
	Other map[string]any `json:",embed"` //nolint:staticcheck // it knows only encoding/json's tags
}

// readMCPFile returns the servers that are not disabled, by name.
func readMCPFile(path string) (map[string]mcpConfig, error) {
	text, err := readTextFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Servers map[string]mcpConfig `json:"mcpServers"`
	}
	err = json.Unmarshal([]byte(text), &file)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("%s, line %d: bad JSON: %w", path, jobs.LineAt(text, syntax.ByteOffset), syntax.Err)
	}
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		err = fmt.Errorf("%s, line %d: the value at %q has the wrong type", path, jobs.LineAt(text, wrong.ByteOffset), wrong.JSONPointer)
		if wrong.GoType == reflect.TypeFor[string]() {
			err = fmt.Errorf("%w: it must be a string", err)
		}
	}
	if err != nil || file.Servers == nil {
		return nil, cmp.Or(err, fmt.Errorf(`%s has no "mcpServers" object`, path))
	}
	maps.DeleteFunc(file.Servers, func(_ string, c mcpConfig) bool { return c.Disabled || c.Enabled != nil && !*c.Enabled })
	for _, name := range slices.Sorted(maps.Keys(file.Servers)) {
		c := file.Servers[name]
		if err := c.resolve(); err != nil {
			return nil, fmt.Errorf("%s: the server %q: %w", path, name, err)
		}
		file.Servers[name] = c
	}
	return file.Servers, nil
}

// resolve expands the variables, and settles the type.
func (c *mcpConfig) resolve() error {
	if err := c.expand(); err != nil {
		return err
	}
	if err := c.refuseToolLists(); err != nil {
		return err
	}
	switch {
	case (c.Command == "") == (c.URL == ""):
		return errors.New(`it needs either a "command" or a "url"`)
	case c.Command != "" && slices.Contains([]string{"", "stdio", "local"}, c.Type):
		c.Type = "stdio"
		return nil
	case c.Command != "":
		return fmt.Errorf(`its "type" is %q, but a "command" needs stdio`, c.Type)
	}
	address, err := url.Parse(c.URL)
	switch {
	case err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return errors.New(`its "url" is not an http:// or https:// address`) // which may hold a credential, so it is not quoted
	case c.Type == "sse", c.Type == "" && strings.HasSuffix(address.Path, "/sse"):
		c.Type = "sse"
	case slices.Contains([]string{"", "http", "streamable-http", "streamableHttp"}, c.Type):
		c.Type = "http"
	default:
		return fmt.Errorf(`its "type" is %q, but a "url" needs http or sse`, c.Type)
	}
	return nil
}

// refuseToolLists refuses fields such as "excludeTools". They restrict a server's tools in other clients, so it is not safe to ignore them.
func (c *mcpConfig) refuseToolLists() error {
	for _, name := range slices.Sorted(maps.Keys(c.Other)) {
		allowsAll := []any{}
		if name == "tools" {
			allowsAll = []any{"*"}
		}
		if value := c.Other[name]; strings.HasSuffix(strings.ToLower(name), "tools") && value != nil && !reflect.DeepEqual(value, allowsAll) {
			return fmt.Errorf("%q is not supported: name the tools to use in --tools", name)
		}
	}
	return nil
}

// mcpVariable matches ${NAME}, ${env:NAME} and ${NAME:-default}.
var mcpVariable = regexp.MustCompile(`\$\{(?:env:)?([^}]+?)(:-([^}]*))?\}`)

func (c *mcpConfig) expand() (err error) {
	expand := func(text string) string {
		return mcpVariable.ReplaceAllStringFunc(text, func(reference string) string {
			parts := mcpVariable.FindStringSubmatch(reference)
			value, isSet := os.LookupEnv(parts[1])
			if !isSet && parts[2] == "" {
				err = fmt.Errorf("the variable %s is not set", parts[1])
			}
			return cmp.Or(value, parts[3])
		})
	}
	c.Command, c.Cwd, c.URL = expand(c.Command), expand(c.Cwd), expand(c.URL)
	for i, arg := range c.Args {
		c.Args[i] = expand(arg)
	}
	for _, values := range []map[string]string{c.Env, c.Headers} {
		for name, value := range values {
			values[name] = expand(value)
		}
	}
	return err
}
