//go:build linux

package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// A stack is a client and a real runtime.
type stack struct {
	name   string
	client client
	launch func(modelURL, home string) harness.Launch
}

// run runs j against a scripted model in this process, whose CPU is therefore not counted.
func (s stack) run(j job, serve func(*harnesstest.ModelCall)) (m measurement) {
	withModel(serve, func(modelURL, home, workspace string) {
		j.Launch, j.Workspace = s.launch(modelURL, home), workspace
		m = s.client.run(j)
	})
	return m
}

func withModel(serve func(*harnesstest.ModelCall), work func(modelURL, home, workspace string)) {
	model, dir := harnesstest.NewModel(serve), must.Get(os.MkdirTemp("", "troupe-bench-"))
	defer func() { must.Get(0, os.RemoveAll(dir)) }()
	defer model.Close()
	work(model.URL, filepath.Join(dir, "home"), must.Get(os.MkdirTemp(dir, "")))
}

// bundledLaunch gives Node the flags in $BENCH_NODE_FLAGS, such as --cpu-prof.
func bundledLaunch(modelURL, home string) harness.Launch {
	launch := must.Get(bundled.Launch(context.Background(), bundled.Options{StateDir: home, APIKey: "test", BaseURL: modelURL}))
	launch.Args = slices.Insert(launch.Args, len(launch.Args)-2, strings.Fields(os.Getenv("BENCH_NODE_FLAGS"))...)
	return launch
}

// stockWithoutLog is the stock runtime, less the plugins that write its sessions to disk.
func stockWithoutLog(modelURL, home string) harness.Launch {
	launch := dshtest.Stock(modelURL, home)
	launch.AddEnv = append(launch.AddEnv, "STOCK_NO_LOG=1")
	return launch
}
