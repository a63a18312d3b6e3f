package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestSandboxFlagsAreRefusedWhereTheyHaveNoEffect(t *testing.T) {
	jobs, dir := tempFile(t, "jobs", "a"), t.TempDir()
	for _, flag := range [][]string{
		{"--network"}, {"--read-only"}, {"--allow-read", dir}, {"--allow-write", dir}, {"--env", "A=b"}, {"--no-sandbox"},
		{"--allow-host", "localhost"}, {"--max-memory", "1G"}, {"--max-processes", "99"}, {"--max-temp", "1G"},
	} {
		for _, command := range [][]string{{"run", "hi"}, {"batch", jobs, "--out", resultsPath(t)}} {
			invoke(t, slices.Concat(command, flag, []string{"--nats", "nats://unused.invalid"})...).exits(exitUsage, flag[0]+" has no effect on a cluster")
			invoke(t, slices.Concat(command, flag, []string{"--fake"})...).exits(exitUsage, "stock runtime")
		}
	}
}

func TestRealSandboxFlags(t *testing.T) {
	troupe := onBundled(t)
	outside := filepath.Join(t.TempDir(), "a,b")
	must.OK(t, os.Mkdir(outside, 0o700))
	must.OK(t, os.WriteFile(filepath.Join(outside, "file"), []byte("canary"), 0o600))
	relative := must.Get(filepath.Rel(must.Get(os.Getwd()), outside))
	t.Setenv("FROM_HOST", "canary")
	server := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { must.OK(t, server.Close()) })

	read := "!bash cat " + outside + "/file"
	for name, c := range map[string]struct {
		prompt, found string
		without, with []string // the flags that hide the canary, and those that show it
	}{
		"read":           {read, "canary", nil, []string{"--allow-read", outside, "--allow-read", t.TempDir()}},
		"read tool":      {fmt.Sprintf(`!tool read {"file_path":"%s/file"}`, outside), "canary", nil, []string{"--allow-read", relative}},
		"write":          {"!bash touch " + outside + "/new && echo canary", "canary", []string{"--allow-read", outside}, []string{"--allow-write", outside}},
		"read-only":      {"!bash touch new && echo canary", "canary", []string{"--read-only"}, nil},
		"variables":      {"!bash echo $FROM_HOST $GIVEN", "canary a,b=c", []string{"--env", "GIVEN=a,b=c"}, []string{"--env", "GIVEN=a,b=c", "--env", "FROM_HOST"}},
		"network":        {fmt.Sprintf("!bash : <>/dev/tcp/127.0.0.1/%d && echo canary", server.Addr().(*net.TCPAddr).Port), "canary", nil, []string{"--network"}},
		"no confinement": {read, "canary", nil, []string{"--no-sandbox"}},
	} {
		answer := func(flags []string) string {
			return troupe(append([]string{"run", c.prompt}, flags...)...).exits(exitOK).stdout.String()
		}
		t.Log(name)
		must.NotContain(t, answer(c.without), c.found)
		must.Contain(t, answer(c.with), c.found)
	}
}

func TestSizeFlags(t *testing.T) {
	for text, want := range map[string]int64{"512M": 512 << 20, "1.5g": 3 << 29, "2GiB": 2 << 30, "1 TB": 1 << 40} {
		var got int64
		must.OK(t, setSize(&got)(text))
		must.Equal(t, got, want)
	}
	for _, text := range []string{"512", "-1G", "G", "1e30G"} {
		invoke(t, "run", "hi", "--fake", "--max-memory="+text).exits(exitUsage, "--max-memory", "such as 512M")
	}
}
