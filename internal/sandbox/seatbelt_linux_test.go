package sandbox

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/confine"
)

func TestSeatbeltProfile(t *testing.T) {
	const awkward = "/work/a \"quoted\" (name)=\\\n"
	paths := confine.Paths{System: []string{"/usr/bin"}, Read: []string{"/data"}, Write: []string{awkward}}
	for _, network := range []bool{false, true} {
		args := seatbeltArgs(paths, network, "/bin/bash", "-c", "true")
		at := slices.Index(args, "-p")
		must.True(t, slices.Equal(args[at+2:], []string{"--", "/bin/bash", "-c", "true"}), "the command comes last in %q", args)
		profile := args[at+1]
		must.Contain(t, profile, "(version 1)\n(deny default)\n")
		must.NotContain(t, profile, "quoted", "/data")
		must.Equal(t, strings.Count(profile, "("), strings.Count(profile, ")"))
		must.Equal(t, strings.Contains(profile, "(remote ip)"), network)

		allowed := map[string]string{}
		for _, parameter := range args[:at] {
			name, path, _ := strings.Cut(strings.TrimPrefix(parameter, "-D"), "=")
			allowed[path] += regexp.MustCompile(`.*\(param "` + name + `"\).*`).FindString(profile)
		}
		must.Equal(t, len(allowed), 3)
		must.Contain(t, allowed[awkward], "file-read*", "file-write*")
		for _, path := range []string{"/usr/bin", "/data"} {
			must.Contain(t, allowed[path], "file-read*")
			must.NotContain(t, allowed[path], "file-write", "network")
		}
	}
}

func TestSeatbeltCanary(t *testing.T) {
	const skipOptions = `while [ "$1" != -- ]; do shift; done; shift; `
	for name, test := range map[string]struct {
		script string // stands in for sandbox-exec, and then has the canary's folder in $5 and its file in $6
		passes bool
	}{
		"it confines":         {skipOptions + `exec "$1" "$2" "$3" "$4" "$5" "$6/out-of-reach"`, true},
		"it confines nothing": {skipOptions + `exec "$@"`, false},
		"it allows nothing":   {skipOptions + `exec "$1" "$2" "$3" "$4" "$6/out-of-reach" "$6/out-of-reach"`, false},
		"it fails":            {"exit 71", false},
	} {
		t.Run(name, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "sandbox-exec")
			must.OK(t, os.WriteFile(program, []byte("#!/bin/sh\n"+test.script), 0o700))
			must.Equal(t, checkSeatbelt(program) == nil, test.passes)
		})
	}
	must.Is(t, checkSeatbelt(filepath.Join(t.TempDir(), "missing")), os.ErrNotExist)
}
