package gitguard

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const gitTimeout = 30 * time.Second

// git runs one of the commands that only read, and start no other program.
func git(input []byte, args ...string) (string, error) {
	program := "/usr/bin/git" // preferred, because PATH may lead into a workspace
	if _, err := os.Stat(program); err != nil {
		program = "git"
	}
	ctx, cancel := context.WithTimeout(context.Background(), gitTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, append([]string{"-c", "core.fsmonitor="}, args...)...)
	cmd.Dir, cmd.Stdin = string(filepath.Separator), bytes.NewReader(input)
	// In a hook or an alias, git's variables name another repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "GIT_") && !strings.HasPrefix(entry, "GIT_CONFIG_")
	})
	output, err := cmd.Output()
	return string(output), err
}

// A setting is one entry of a git configuration file.
type setting struct{ key, value string }

func newSetting(entry string) setting {
	key, value, hasValue := strings.Cut(entry, "\n")
	if !hasValue {
		value = "true"
	}
	return setting{key, value}
}

// parseConfig leaves the parsing to git, so that the two cannot read a file differently.
func parseConfig(content []byte) (settings []setting, err error) {
	if len(content) == 0 {
		return nil, nil
	}
	list, err := git(content, "config", "--file", "-", "--no-includes", "--null", "--list")
	for entry := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == 0 }) {
		settings = append(settings, newSetting(entry))
	}
	return settings, err
}

// strategies are git's own. It runs any other as a program.
const strategies = `(ort|recursive|resolve|octopus|ours|subtree)`

// harmlessLines match the lines of the pending files, by name. Other options of "git apply" write to any path.
var harmlessLines = map[string]*regexp.Regexp{
	"git-rebase-todo": regexp.MustCompile(`^\s*($|[^xe\s]|e(dit)?\s)`),
	"strategy":        regexp.MustCompile(`^` + strategies + `\n?$`),
	"apply-opt":       regexp.MustCompile(`^( '(-[Cp]\d*|--(ignore-[\w-]+|reject|(whitespace|directory|include|exclude)=[^'\\]*))')*\n?$`),
}

func withoutNewCommands(name string, before, now []byte) (kept []byte) {
	old := slices.Collect(bytes.Lines(before))
	for line := range bytes.Lines(now) {
		if harmlessLines[name].Match(line) || slices.ContainsFunc(old, func(o []byte) bool { return bytes.Equal(o, line) }) {
			kept = append(kept, line...)
		}
	}
	return kept
}

// These match "key=value". A setting that neither knows may name a program.
var (
	harmless = regexp.MustCompile(`^(` +
		`core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)=\w*|` +
		`core\.(autocrlf|eol|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone)=\w*|index\.sparse=\w*|` +
		`extensions\.(objectformat|refstorage|worktreeconfig)=\w*|(pull\.(rebase|ff)|init\.defaultbranch)=[\w-]*|` +
		`user\.(name|email)=.*|branch\.[^=]+\.((remote|rebase)=(\.|\w[\w.-]*)|merge=refs/.*|vscode-merge-base=.*)|` +
		`submodule\.([^=]+\.)?active=.*|options\.(strategy=` + strategies + `|(no-commit|edit|signoff|record-origin|mainline|` +
		`allow-[\w-]+|(keep|drop)-redundant-commits|gpg-sign|strategy-option|default-msg-cleanup)=.*))$`) // a cherry-pick's
	// In one of the user's repositories, these would redirect the next push.
	harmlessInClone = regexp.MustCompile(`^((remote|submodule)\.[^=]+\.url=([\w+]+://|[\w@.-]+:[^:]|[./]).*|` +
		`remote\.[^=]+\.(fetch|tagopt|mirror|promisor|partialclonefilter)=.*)$`)
)

func (s setting) matches(pattern *regexp.Regexp) bool {
	return !strings.Contains(s.key, "=") && pattern.MatchString(s.key+"="+s.value)
}

// isWorkTreeOfSubmodule reports whether s is the setting in the file path that git changes when a submodule comes, moves or goes.
func isWorkTreeOfSubmodule(path string, s setting) bool {
	return s.key == "core.worktree" && strings.Contains(filepath.ToSlash(path), "/modules/")
}

// differsHarmlessly reports whether two versions of the file path have the same settings, apart from harmless and allowed ones.
func differsHarmlessly(path string, before, after []byte, allows func(setting) bool) bool {
	old, oldErr := parseConfig(before)
	now, err := parseConfig(after)
	now = slices.DeleteFunc(now, func(s setting) bool {
		return s.matches(harmless) || isWorkTreeOfSubmodule(path, s) && slices.Contains(old, s) || allows(s)
	})
	old = slices.DeleteFunc(old, func(s setting) bool { return s.matches(harmless) || isWorkTreeOfSubmodule(path, s) })
	return oldErr == nil && err == nil && slices.Equal(old, now)
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// harmlessPart returns the configuration of an agent's own repository with only the
// settings that are known to be harmless. allows is asked about each other one.
func harmlessPart(content []byte, allows func(setting) bool) []byte {
	settings, err := parseConfig(content)
	if err != nil {
		return nil
	}
	var kept []byte
	whole := true
	for _, s := range settings {
		if !s.matches(harmless) && !s.matches(harmlessInClone) && !allows(s) {
			whole = false
			continue
		}
		last := strings.LastIndex(s.key, ".")
		section, subsection, hasSubsection := strings.Cut(s.key[:last], ".")
		if hasSubsection {
			section += ` "` + escapes.Replace(subsection) + `"`
		}
		kept = fmt.Appendf(kept, "[%s]\n\t%s = \"%s\"\n", section, s.key[last+1:], escapes.Replace(s.value))
	}
	if whole {
		return content
	}
	return kept
}

// configuredPaths returns the folders of hooks, and the included files, that the settings of the work tree top name.
func configuredPaths(gitDir, top string) (hooks, included []string) {
	list, _ := git(nil, "--git-dir", gitDir, "config", "--null", "--list", "--show-origin")
	fields := strings.Split(list, "\x00")
	for i := 0; i+1 < len(fields); i += 2 {
		origin, s := strings.TrimPrefix(fields[i], "file:"), newSetting(fields[i+1])
		if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(s.value, "~/") {
			s.value = home + s.value[1:]
		}
		switch {
		case s.key == "core.hookspath":
			hooks = append(hooks, s.value)
		case isWorkTreeOfSubmodule(origin, s):
			top = absolute(filepath.Dir(origin), s.value)
		case strings.HasPrefix(s.key, "include") && strings.HasSuffix(s.key, ".path"):
			included = append(included, absolute(filepath.Dir(origin), s.value))
		}
	}
	for i, dir := range hooks {
		hooks[i] = absolute(top, dir)
	}
	return hooks, included
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
