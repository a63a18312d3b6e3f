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

// These match "key=value". A setting that neither knows may name a program.
var (
	harmless = regexp.MustCompile(`^(` +
		`core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)=\w*|` +
		`core\.(autocrlf|eol|safecrlf|quotepath|sparsecheckout|sparsecheckoutcone)=\w*|index\.sparse=\w*|` +
		`extensions\.(objectformat|refstorage|worktreeconfig)=\w*|(pull\.(rebase|ff)|init\.defaultbranch)=[\w-]*|` +
		`user\.(name|email)=.*|branch\.[^=]+\.((remote|rebase)=(\.|\w[\w.-]*)|merge=refs/.*|vscode-merge-base=.*)|` +
		`submodule\.([^=]+\.)?active=.*)$`)
	// In one of the user's repositories, these would redirect the next push.
	harmlessInClone = regexp.MustCompile(`^((remote|submodule)\.[^=]+\.url=([\w+]+://|[\w@.-]+:[^:]|[./]).*|` +
		`remote\.[^=]+\.(fetch|tagopt|mirror|promisor|partialclonefilter)=.*)$`)
)

func (s setting) matches(pattern *regexp.Regexp) bool {
	return !strings.Contains(s.key, "=") && pattern.MatchString(s.key+"="+s.value)
}

// differsHarmlessly reports whether two configuration files have the same settings, apart from harmless ones.
func differsHarmlessly(before, after []byte) bool {
	old, oldErr := parseConfig(before)
	now, err := parseConfig(after)
	isHarmless := func(s setting) bool { return s.matches(harmless) }
	return oldErr == nil && err == nil && slices.Equal(slices.DeleteFunc(old, isHarmless), slices.DeleteFunc(now, isHarmless))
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
func configuredPaths(top string) (hooks, included []string) {
	list, _ := git(nil, "--git-dir", filepath.Join(top, ".git"), "config", "--null", "--list", "--show-origin")
	fields := strings.Split(list, "\x00")
	for i := 0; i+1 < len(fields); i += 2 {
		origin, s := strings.TrimPrefix(fields[i], "file:"), newSetting(fields[i+1])
		if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(s.value, "~/") {
			s.value = home + s.value[1:]
		}
		switch {
		case s.key == "core.hookspath":
			hooks = append(hooks, absolute(top, s.value))
		case strings.HasPrefix(s.key, "include") && strings.HasSuffix(s.key, ".path"):
			included = append(included, absolute(filepath.Dir(origin), s.value))
		}
	}
	return hooks, included
}

func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}
