package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

const checkFilesVariable = "TROUPE_CHECK_FILES"

// checkFiles is the absolute path of a folder that the check can read and the agent cannot, or "".
type checkFiles string

func (f *checkFiles) register(set *pflag.FlagSet) {
	set.Func("check-files", "let only --check read the `folder`, at $"+checkFilesVariable, func(path string) error {
		if _, err := os.ReadDir(path); err != nil {
			return err
		}
		abs, err := filepath.Abs(path)
		*f = checkFiles(disk.Resolve(abs))
		return err
	})
}

// options returns what gives a command the sandbox of cfg, and the folder.
func (f checkFiles) options(cfg harness.Config) []harness.RunOption {
	if f == "" {
		return nil
	}
	agent := harness.CodingAgent()
	if !cfg.NoSandbox { // or these settings would confine the command
		agent.Sandbox = cfg.Sandbox
		agent.Sandbox.ReadPaths = append(slices.Clip(cfg.Sandbox.ReadPaths), string(f))
	}
	agent.Sandbox.Env = append(slices.Clip(cfg.Sandbox.Env), checkFilesVariable+"="+string(f))
	return []harness.RunOption{harness.WithAgent(agent)}
}

// checkHidden returns an error if an agent of h that works in one of workspaces could read the folder.
func (f checkFiles) checkHidden(ctx context.Context, h *harness.Harness, policy harness.Sandbox, workspaces []string) error {
	if f == "" {
		return nil
	}
	for _, path := range slices.Concat(workspaces, policy.ReadPaths, policy.WritePaths) {
		abs, err := filepath.Abs(path)
		if abs = disk.Resolve(abs); err != nil || disk.Within(string(f), abs) || disk.Within(abs, string(f)) {
			return usagef("--check-files %s overlaps %s, which agents can read: move it", f, path)
		}
	}
	// Agents can also read the system's folders, and everything if there is no sandbox.
	list := harness.Command{Script: `ls "$FOLDER"`, Env: []string{"FOLDER=" + string(f)}}
	listed, err := h.Exec(ctx, list, harness.WithWorkingDir(workspaces[0]))
	if err == nil && listed.ExitCode == 0 {
		return usagef("agents can read --check-files %s: move it, or score the results afterwards with 'troupe check'", f)
	}
	return err
}
