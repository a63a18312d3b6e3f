package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/mcptools"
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

	// These are set by the method check.
	builtins []harness.Tool
	mcpTools []string // those that --tools names
	schema   []byte
	servers  map[string]mcptools.Config
}

func (f *agentFlags) register(cmd *cobra.Command) {
	f.set = pflag.NewFlagSet("agent", pflag.ContinueOnError)
	f.instructions.register(f.set, "instructions", "use `TEXT` as the agent's system prompt")
	f.set.StringSliceVar(&f.tools, "tools", nil, "give the agent only the tools in `LIST`, or none (default "+toolNames(harness.CodingAgent().Tools)+")")
	f.set.StringVar(&f.schemaPath, "schema", "", "answer with a value that passes the JSON Schema in `FILE`")
	f.set.StringVar(&f.mcpPath, "mcp", "", "add the tools of the mcpServers in `FILE`, which run outside the sandbox")
	f.set.IntVar(&f.maxSteps, "max-steps", 0, "fail a prompt that needs more than `N` model calls (default 500)")
	f.set.Float64Var(&f.temperature, "temperature", 0, "sample at the temperature `T`, where 0 is the least random (default the server's)")
	cmd.Flags().AddFlagSet(f.set)
}

// check reads the files that the flags name, and starts nothing.
func (f *agentFlags) check() (err error) {
	if f.schemaPath != "" {
		if f.schema, err = readSchema(f.schemaPath); err != nil {
			return fmt.Errorf("--schema %s: %w", f.schemaPath, err)
		}
	}
	if f.mcpPath != "" {
		if f.servers, err = readMCPFile(f.mcpPath); err != nil {
			return fmt.Errorf("--mcp %s: %w", f.mcpPath, err)
		}
	}
	return errors.Join(f.instructions.load(), f.chooseTools())
}

func readSchema(path string) ([]byte, error) {
	text, err := readTextFile(path)
	if err != nil {
		return nil, err
	}
	parsed, err := schema.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	var keys map[string]jsontext.Value
	_ = json.Unmarshal(parsed.JSON, &keys) // a schema may also be a boolean
	if len(keys) > 0 && !slices.ContainsFunc(constraints, func(keyword string) bool { return keys[keyword] != nil }) {
		return nil, errors.New(`it has no keyword such as "type" at its top, so every answer would pass: give the JSON Schema itself, not an example or a wrapper`)
	}
	return parsed.JSON, nil
}

// constraints are the keywords of JSON Schema that can make a value fail.
var constraints = strings.Fields(`type enum const format $ref $dynamicRef $recursiveRef allOf anyOf oneOf not if
	multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength pattern
	items prefixItems unevaluatedItems contains minItems maxItems uniqueItems
	properties patternProperties additionalProperties unevaluatedProperties propertyNames
	required minProperties maxProperties dependencies dependentRequired dependentSchemas`)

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
	asked := fmt.Appendf(nil, "%q%q%q%q%q",
		f.instructions.text, toolNames(f.builtins), slices.Sorted(slices.Values(f.mcpTools)), f.schema, slices.Sorted(maps.Keys(f.servers)))
	return fmt.Sprintf("%.16x", sha256.Sum256(asked))
}

// An agent is what the flags describe, with its MCP servers running.
type agent struct {
	harness.Agent
	fromFlags bool // flags have changed the Agent, so every run gets it; otherwise only a run that names a model does
	schema    []harness.RunOption

	// mcpLost ends when an MCP server does, and its cause says why. Later runs would lack its tools.
	mcpLost context.Context
	loseMCP context.CancelCauseFunc
}

// open starts the MCP servers, once the flags are checked.
func (f *agentFlags) open(a *app) (*agent, error) {
	g := &agent{Agent: harness.CodingAgent(), fromFlags: givenFlag(f.set, flagNames(f.set, "schema")...) != ""}
	g.mcpLost, g.loseMCP = context.WithCancelCause(context.Background())
	g.Instructions, g.Tools = cmp.Or(f.instructions.text, g.Instructions), f.builtins
	g.MaxSteps, g.InheritSandbox = f.maxSteps, true
	if f.set.Changed("temperature") {
		g.Temperature = &f.temperature
	}
	if f.schema != nil {
		g.schema = []harness.RunOption{harness.WithSchema(f.schema)}
	}
	if err := g.addServers(a, f.servers, f.mcpTools); err != nil {
		return nil, usageError{err}
	}
	return g, nil
}

// options returns the options for a run on model, which is empty for the runtime's own.
func (g *agent) options(model string) []harness.RunOption {
	if !g.fromFlags && model == "" {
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
