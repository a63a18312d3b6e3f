package harness_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// forCommands returns a Harness that never starts its runtime.
func forCommands(t *testing.T, cfg harness.Config) *harness.Harness {
	cfg.Launch, cfg.Workspace = harness.Launch{Hosted: true, StateDir: t.TempDir(), APIKey: "key"}, t.TempDir()
	h := must.Get(harness.New(cfg))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestAnEmptyFolderIsNotTheProgramsOwn(t *testing.T) {
	own := t.TempDir()
	t.Chdir(own)
	command := harness.Command{Script: "echo $PWD $HOME"}
	r := must.Get(forCommands(t, harness.Config{}).Exec(must.Context(t), command, harness.WithWorkingDir(""), harness.WithHome("")))
	must.Equal(t, r.ExitCode, 0)
	must.NotContain(t, r.Stdout, own)
}

func TestExecHasTheSandboxOfTheAgent(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	must.OK(t, os.WriteFile(secret, []byte("canary"), 0o600))
	t.Setenv("TEST_SECRET", "canary")
	t.Setenv("DEEPSEEK_API_KEY", "the-key")
	command := harness.Command{Script: `echo "$TEXT" $TEST_SECRET $DEEPSEEK_API_KEY $PWD; cat "$FILE"`, Env: []string{"FILE=" + secret, "TEXT=$(id)"}}
	ctx, dir := must.Context(t), t.TempDir()

	h := forCommands(t, harness.Config{})
	r := must.Get(h.Exec(ctx, command, harness.WithWorkingDir(dir)))
	must.Equal(t, r.Stdout, "$(id) "+dir+"\n")
	must.Equal(t, r.ExitCode, 1)
	must.Contain(t, r.Hint, "ReadPaths")

	allowed := harness.WithAgent(harness.Agent{Sandbox: harness.Sandbox{ReadPaths: []string{secret}}})
	must.Equal(t, must.Get(h.Exec(ctx, command, allowed, harness.WithWorkingDir(dir))).Stdout, "$(id) "+dir+"\ncanary")

	r = must.Get(forCommands(t, harness.Config{NoSandbox: true}).Exec(ctx, command, harness.WithWorkingDir(dir)))
	must.Equal(t, r.Stdout, "$(id) canary "+dir+"\ncanary")

	_, err := h.Exec(ctx, command, harness.WithWorkingDir(secret))
	must.Is(t, err, harness.ErrInvalid)
}

func TestExecLeavesNoProcess(t *testing.T) {
	h, ctx, dir := forCommands(t, harness.Config{KeepDaemons: true}), must.Context(t), t.TempDir()
	ended := func(named string) {
		t.Helper()
		must.Contain(t, named, "pid:[")
		must.Eventually(t, func() bool { return !must.Alive(must.HostPID(named)) })
	}
	ended(must.Get(h.Exec(ctx, harness.Command{Script: "setsid sleep 600 & echo $(readlink /proc/self/ns/pid) $!"})).Stdout)
	must.True(t, must.Get(h.Exec(ctx, harness.Command{Script: "sleep 600", Timeout: time.Millisecond})).TimedOut, "the command times out")

	must.OK(t, syscall.Mkfifo(dir+"/pid", 0o600))
	failed := make(chan error)
	go func() {
		_, err := h.Exec(ctx, harness.Command{Script: "echo $(readlink /proc/self/ns/pid) $$ >pid; sleep 600"}, harness.WithWorkingDir(dir))
		failed <- err
	}()
	pid := must.Get(os.ReadFile(dir + "/pid"))
	must.OK(t, h.Close())
	must.Is(t, must.Receive(t, failed), harness.ErrClosed)
	ended(string(pid))
	_, err := h.Exec(ctx, harness.Command{Script: "true"})
	must.Is(t, err, harness.ErrClosed)
}

func TestLimitsHoldInAnAgentsOwnSandbox(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	h := forCommands(t, harness.Config{Sandbox: harness.Sandbox{MaxProcesses: 10}, Logger: zap.New(core)})
	own := harness.WithAgent(harness.Agent{Sandbox: harness.Sandbox{ReadOnly: true}})
	for range 2 {
		r := must.Get(h.Exec(must.Context(t), harness.Command{Script: "for i in {1..15}; do sleep 400 & done; wait"}, own))
		must.Contain(t, r.Hint, "10 processes", "Sandbox.MaxProcesses")
	}
	must.Equal(t, logs.FilterMessageSnippet("sandbox: ").Len(), 1)
}
