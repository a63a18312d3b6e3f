package main

import (
	"fmt"
	"testing"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/must"
)

func parseAgentFlags(t *testing.T, args ...string) *agentFlags {
	f, cmd := new(agentFlags), new(cobra.Command)
	f.register(cmd)
	must.OK(t, cmd.ParseFlags(args))
	return f
}

func openAgent(t *testing.T, a *app, args ...string) (*agent, error) {
	f := parseAgentFlags(t, args...)
	must.OK(t, f.check())
	return f.open(a)
}

func TestToolsChoosesAmongBuiltinAndMCPTools(t *testing.T) {
	file := mcpFile(t, object{"a": stdioServer("plain"), "b": stdioServer("plain")})
	for list, want := range map[string]string{
		"Grep, read,read": "read,grep,a__exit,a__expand,b__exit,b__expand",
		"none":            "a__exit,a__expand,b__exit,b__expand",
		"bash,a__expand":  "bash,a__expand,b__exit,b__expand",
	} {
		g := must.Get(openAgent(t, quietApp(t), "--mcp", file, "--tools", list))
		must.Equal(t, toolNames(g.Tools), want)
	}
	_, err := openAgent(t, quietApp(t), "--mcp", file, "--tools", "a__typo")
	must.Contain(t, fmt.Sprint(err), `"a__typo"`, "a__expand")
}

func TestTheTemperatureIsSetOnlyByItsFlag(t *testing.T) {
	g := must.Get(openAgent(t, quietApp(t), "--temperature", "0"))
	must.Equal(t, *g.Temperature, 0)
	must.Equal(t, len(g.options("")), 1)
	must.Equal(t, must.Get(openAgent(t, quietApp(t))).Temperature, nil)
}

func TestBadAgentFlags(t *testing.T) {
	file := tempFile(t, "file", "{")
	for says, args := range map[string][]string{
		"not both":                {"--instructions", "a", "--instructions-file", file},
		"use --instructions-file": {"--instructions", "@" + file},
		"is empty":                {"--instructions", ""},
		"--instructions-file: ":   {"--instructions-file", file + "-absent"},
		`no tool is named "ls"`:   {"--tools", "bash,ls"},
		"none alone":              {"--tools", "bash,none"},
		"not a JSON Schema":       {"--schema", file},
		"bad JSON":                {"--mcp", file},
		"from 0 up":               {"--temperature", "NaN"},
		"above 0":                 {"--max-steps", "0"},
	} {
		invoke(t, append([]string{"run", "hi"}, args...)...).exits(exitUsage, says)
	}
}

func TestASchemaThatChecksNothingIsRefused(t *testing.T) {
	check := func(text string) error { return parseAgentFlags(t, "--schema", tempFile(t, "schema", text)).check() }
	for _, text := range []string{
		`{"name":"verdict","strict":true,"schema":{"type":"object"}}`,
		`{"name":"f","description":"A tool","parameters":{"type":"object"}}`,
		`{"verdict":"string","score":"number"}`,
		`{"$defs":{"verdict":{"type":"object"}}}`,
	} {
		must.Contain(t, fmt.Sprint(check(text)), "every answer would pass")
	}
	for _, text := range []string{`{}`, `true`, `{"enum":[1],"x-note":1}`, `{"$ref":"#/$defs/a","$defs":{"a":{"type":"string"}}}`} {
		must.OK(t, check(text))
	}
}

func TestTheDigestChangesWithWhatIsAsked(t *testing.T) {
	digest := func(args ...string) string {
		f := parseAgentFlags(t, args...)
		must.OK(t, f.check())
		return f.digest()
	}
	must.Equal(t, digest("--max-steps", "3"), "")
	must.Equal(t, digest("--instructions", "a\nb"), digest("--instructions-file", tempFile(t, "f", "\uFEFFa\r", "b\r", "")))
	must.Equal(t, digest("--tools", "read,grep"), digest("--tools", "grep,read"))
	distinct := map[string]bool{"": true}
	for _, args := range [][]string{
		{"--instructions", "a"},
		{"--instructions", "b"},
		{"--tools", "none"},
		{"--schema", tempFile(t, "schema", "{}")},
		{"--mcp", mcpFile(t, object{"a": object{"command": "a"}})},
	} {
		distinct[digest(args...)] = true
	}
	must.Equal(t, len(distinct), 6)
}
