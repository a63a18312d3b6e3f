package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/mcptools"
)

// An mcpEntry is one server of an "mcpServers" object.
type mcpEntry struct {
	Type     string `json:"type"`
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
func readMCPFile(path string) (map[string]mcptools.Config, error) {
	text, err := readTextFile(path)
	if err != nil {
		return nil, err
	}
	var file struct {
		Servers map[string]mcpEntry `json:"mcpServers"`
	}
	err = json.Unmarshal([]byte(text), &file)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("line %d: bad JSON: %w", jobs.LineAt(text, syntax.ByteOffset), syntax.Err)
	} else if err != nil {
		return nil, err
	} else if file.Servers == nil {
		return nil, errors.New(`it has no "mcpServers" object`)
	}
	configs := map[string]mcptools.Config{}
	for name, e := range file.Servers {
		if e.Disabled || e.Enabled != nil && !*e.Enabled {
			continue
		}
		if err := errors.Join(e.expand(), e.check()); err != nil {
			return nil, fmt.Errorf("the server %q: %w", name, err)
		}
		address, _, _ := strings.Cut(e.URL, "?")
		configs[name] = mcptools.Config{
			Name: name, Command: e.Command, Args: e.Args, Env: e.Env, Dir: e.Cwd,
			URL: e.URL, Headers: e.Headers, SSE: e.Type == "sse" || e.Type == "" && strings.HasSuffix(address, "/sse"),
		}
	}
	return configs, nil
}

func (e *mcpEntry) check() error {
	if e.URL != "" && !slices.Contains([]string{"", "sse", "http", "streamable-http", "streamableHttp"}, e.Type) {
		return fmt.Errorf(`its "type" is %q, but a "url" needs http or sse`, e.Type)
	}
	// Fields such as "excludeTools" restrict a server's tools in other clients, so it is not safe to ignore them.
	for name, value := range e.Other {
		allowsAll := "[]"
		if name == "tools" {
			allowsAll = "[*]"
		}
		if strings.HasSuffix(strings.ToLower(name), "tools") && value != nil && fmt.Sprint(value) != allowsAll {
			return fmt.Errorf("%q is not supported: name the tools to use in --tools", name)
		}
	}
	return nil
}

// mcpVariable matches ${NAME}, ${env:NAME} and ${NAME:-default}.
var mcpVariable = regexp.MustCompile(`\$\{(?:env:)?([^}]+?)(:-([^}]*))?\}`)

func (e *mcpEntry) expand() (err error) {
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
	e.Command, e.Cwd, e.URL = expand(e.Command), expand(e.Cwd), expand(e.URL)
	for i, arg := range e.Args {
		e.Args[i] = expand(arg)
	}
	for _, values := range []map[string]string{e.Env, e.Headers} {
		for name, value := range values {
			values[name] = expand(value)
		}
	}
	return err
}

// addServers starts MCP servers, which all runs share, and gives the agent their instructions
// and tools. Of a server that has some of the chosen tools, it takes only those.
func (g *agent) addServers(a *app, configs map[string]mcptools.Config, chosen []string) error {
	names := slices.Sorted(maps.Keys(configs))
	servers := make([]*mcptools.Server, len(names))
	starting, ctx := errgroup.WithContext(a.draining)
	for i, name := range names {
		config := configs[name]
		config.OnLost = func(err error) { g.loseMCP(fmt.Errorf("the MCP server %q has ended: %w", name, err)) }
		starting.Go(func() (err error) {
			if servers[i], err = mcptools.Connect(ctx, config); err != nil {
				return fmt.Errorf("the MCP server %q did not start: %w", name, err)
			}
			a.onExit(neverFails(servers[i].Close))
			return nil
		})
	}
	if err := starting.Wait(); err != nil {
		return err
	}

	var offered []harness.Tool
	for i, server := range servers {
		tools := server.Tools()
		if taken := slices.IndexFunc(tools, func(t harness.Tool) bool { return hasTool(offered, t.Name()) }); taken >= 0 {
			return fmt.Errorf("two MCP servers have a tool named %s: rename the server %q", tools[taken].Name(), names[i])
		}
		offered = append(offered, tools...)
		if slices.ContainsFunc(chosen, func(name string) bool { return hasTool(tools, name) }) {
			tools = slices.DeleteFunc(tools, func(t harness.Tool) bool { return !slices.Contains(chosen, t.Name()) })
		}
		g.Tools = slices.Concat(g.Tools, tools)
		if text := server.Instructions(); text != "" {
			g.Instructions += fmt.Sprintf("\n\nThe MCP server %q says this about its tools:\n%s", names[i], text)
		}
		if err := server.Omitted(); err != nil {
			a.stderr.notef("leaving out some tools of the MCP server %q: %v", names[i], err)
		}
	}
	for _, name := range chosen {
		if !hasTool(offered, name) {
			return fmt.Errorf("--tools: no tool is named %q: the MCP servers have %s", name, toolNames(offered))
		}
	}
	return nil
}
