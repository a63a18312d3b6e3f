package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/schema"
)

// agentFlags describe the agent that answers.
type agentFlags struct {
	set *pflag.FlagSet

	instructions        textFlag
	tools               []string
	schemaPath, mcpPath string
	maxSteps            int
	temperature         float64

	// check sets these.
	checked  bool
	builtins []harness.Tool
	mcpTools []string // those that --tools names
	schema   []byte
	servers  map[string]mcpConfig
}

func (f *agentFlags) register(cmd *cobra.Command) {
	f.set = pflag.NewFlagSet("agent", pflag.ContinueOnError)
	f.set.SortFlags = false
	f.instructions.register(f.set, "instructions", "the agent's system prompt")
	f.set.StringSliceVar(&f.tools, "tools", nil, "give the agent only the tools in `LIST`, or none (default "+toolNames(harness.CodingAgent().Tools)+")")
	f.set.StringVar(&f.schemaPath, "schema", "", "answer with a value that passes the JSON Schema in `FILE`")
	f.set.StringVar(&f.mcpPath, "mcp", "", "add the tools of the mcpServers in `FILE`, which run outside the sandbox")
	f.set.IntVar(&f.maxSteps, "max-steps", 0, "fail a prompt that needs more than `N` model calls (default 500)")
	f.set.Float64Var(&f.temperature, "temperature", 0, "sample at the temperature `T`, where 0 is the least random (default the server's)")
	cmd.Flags().AddFlagSet(f.set)
}

// given returns the name of an agent flag that is set on the command line, or "" if none is.
func (f *agentFlags) given() string { return givenFlag(f.set) }

// describesAgent reports whether the flags say what the agent is, and not only what it may use.
func (f *agentFlags) describesAgent() bool {
	return f.instructions.text != "" || f.set.Changed("tools")
}

func givenFlag(set *pflag.FlagSet, except ...string) (name string) {
	set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !slices.Contains(except, flag.Name) {
			name = "--" + flag.Name
		}
	})
	return name
}

// check reads the files that the flags name, and starts nothing. It reads them once, since one may be a pipe.
func (f *agentFlags) check() error {
	if f.checked {
		return nil
	}
	if f.set.Changed("max-steps") && f.maxSteps < 1 {
		return usagef("--max-steps must be at least 1")
	}
	if math.IsNaN(f.temperature) || f.temperature < 0 || math.IsInf(f.temperature, 0) {
		return usagef("--temperature must be a number from 0 up")
	}
	if err := f.instructions.load(); err != nil {
		return usageError{err}
	}
	if err := f.loadSchema(); err != nil {
		return usageError{err}
	}
	if err := f.loadServers(); err != nil {
		return usageError{err}
	}
	if err := f.chooseTools(); err != nil {
		return usageError{err}
	}
	f.checked = true
	return nil
}

func (f *agentFlags) loadSchema() error {
	if !f.set.Changed("schema") {
		return nil
	}
	text, err := readTextFile(f.schemaPath)
	if err != nil {
		return fmt.Errorf("--schema: %w", err)
	}
	parsed, err := schema.Parse([]byte(text))
	if err != nil {
		return fmt.Errorf("--schema: %s: %w", f.schemaPath, err)
	}
	if checksNothing(parsed.JSON) {
		return fmt.Errorf(`--schema: %s has no keyword such as "type" at its top, so every answer would pass: give the JSON Schema itself, not an example or a wrapper`, f.schemaPath)
	}
	f.schema = parsed.JSON
	return nil
}

// constraints are the keywords of JSON Schema that can make a value fail.
var constraints = strings.Fields(`type enum const format $ref $dynamicRef $recursiveRef allOf anyOf oneOf not if
	multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength pattern
	items prefixItems unevaluatedItems contains minItems maxItems uniqueItems
	properties patternProperties additionalProperties unevaluatedProperties propertyNames
	required minProperties maxProperties dependencies dependentRequired dependentSchemas`)

// checksNothing reports whether a schema has only keys that a validator ignores. An empty one is taken as meant.
func checksNothing(text []byte) bool {
	var keys map[string]jsontext.Value
	_ = json.Unmarshal(text, &keys) // a schema may also be a boolean
	return len(keys) > 0 && !slices.ContainsFunc(constraints, func(keyword string) bool { return keys[keyword] != nil })
}

func (f *agentFlags) loadServers() (err error) {
	if !f.set.Changed("mcp") {
		return nil
	}
	if f.servers, err = readMCPFile(f.mcpPath); err != nil {
		return fmt.Errorf("--mcp: %w", err)
	}
	return nil
}

func (f *agentFlags) chooseTools() error {
	all, chosen := harness.CodingAgent().Tools, map[string]bool{}
	for _, name := range f.tools {
		name = strings.TrimSpace(name)
		switch lower := strings.ToLower(name); {
		case strings.Contains(name, "__") && f.servers != nil:
			f.mcpTools = append(f.mcpTools, name)
		case hasTool(all, lower), lower == "none" && len(f.tools) == 1:
			chosen[lower] = true
		default:
			return fmt.Errorf("--tools: no tool is named %q: choose from %s and an MCP server's SERVER__TOOL, or give none alone", name, toolNames(all))
		}
	}
	f.builtins = slices.DeleteFunc(all, func(t harness.Tool) bool { return f.set.Changed("tools") && !chosen[t.Name()] })
	return nil
}

// digest identifies what the flags ask of the agent, once they are checked. It is empty if they ask nothing.
// It leaves out --max-steps, --temperature, and all of an MCP server but its name, since its credentials may be renewed.
func (f *agentFlags) digest() string {
	if f.instructions.text == "" && !f.set.Changed("tools") && f.schema == nil && f.servers == nil {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%q%q",
		f.instructions.text, toolNames(f.builtins), slices.Sorted(slices.Values(f.mcpTools)), f.schema, slices.Sorted(maps.Keys(f.servers))))
	return hex.EncodeToString(sum[:16])
}

// An agent is what the flags describe, with its MCP servers running.
type agent struct {
	harness.Agent
	always bool // runs need the Agent even if they have no model of their own
	schema []harness.RunOption

	// lost ends when an MCP server does, and its cause says why. Runs from then on would lack their tools.
	lost  context.Context
	close func()
}

// open starts the MCP servers. The agent gets cfg's sandbox, which it would otherwise replace.
func (f *agentFlags) open(a *app, cfg harness.Config) (*agent, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	g := &agent{Agent: harness.CodingAgent()}
	g.always = f.describesAgent() || f.servers != nil || f.maxSteps > 0
	g.Instructions, g.MaxSteps = cmp.Or(f.instructions.text, g.Instructions), f.maxSteps
	if f.set.Changed("temperature") {
		g.always, g.Temperature = true, &f.temperature
	}
	if g.Sandbox = cfg.Sandbox; cfg.NoSandbox {
		g.Sandbox = harness.Sandbox{Env: cfg.Sandbox.Env} // any other setting would confine the agent
	}
	if f.schema != nil {
		g.schema = []harness.RunOption{harness.WithSchema(f.schema)}
	}
	servers, err := startMCPServers(a, f.servers)
	if err != nil {
		return nil, a.inputError(err)
	}
	tools, err := servers.tools(f.mcpTools)
	if err != nil {
		servers.close()
		return nil, usageError{err}
	}
	g.Instructions += servers.instructions()
	g.Tools, g.lost, g.close = slices.Concat(f.builtins, tools), servers.lost, servers.close
	return g, nil
}

// options returns the options for a run on model, which is empty for the runtime's own.
func (g *agent) options(model string) []harness.RunOption {
	if !g.always && model == "" {
		return slices.Clone(g.schema)
	}
	own := g.Agent
	own.Model = cmp.Or(model, own.Model)
	return append(slices.Clone(g.schema), harness.WithAgent(own))
}

func hasTool(tools []harness.Tool, name string) bool {
	return slices.ContainsFunc(tools, func(t harness.Tool) bool { return t.Name() == name })
}

func toolNames(tools []harness.Tool) string {
	var names []string
	for _, tool := range tools {
		names = append(names, tool.Name())
	}
	return strings.Join(names, ",")
}
