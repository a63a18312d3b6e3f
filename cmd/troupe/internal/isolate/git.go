package isolate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// git runs git, with none of the user's or the system's settings.
type git struct {
	program   string
	private   string // a folder that no agent reaches
	dir, tree string // the repository and its work tree
}

// at returns a git for the repository dir, for commands that need no work tree.
func (g git) at(dir string) git {
	g.dir, g.tree = dir, g.private
	return g
}

// inScratch calls use with a new repository and its empty work tree, and then removes them.
func (g git) inScratch(config string, use func(git, *os.Root) error) error {
	top, err := os.MkdirTemp(g.private, "git")
	if err != nil {
		return err
	}
	defer os.RemoveAll(top) //nolint:errcheck // if this fails, it is removed with the copy
	g.dir, g.tree = filepath.Join(top, "git"), filepath.Join(top, "tree")
	if err := errors.Join(g.create(config), os.Mkdir(g.tree, 0o700)); err != nil {
		return err
	}
	tree, err := os.OpenRoot(g.tree)
	if err != nil {
		return err
	}
	defer tree.Close() //nolint:errcheck // closing a folder loses nothing
	return use(g, tree)
}

// create does what "git init" does, but fails if anything is at g.dir. Config is added to the settings.
// The repository takes files as they are, whatever a .gitattributes says.
func (g git) create(config string) error {
	for _, dir := range []string{".", "objects", "refs", "info", "hooks"} {
		if err := os.Mkdir(filepath.Join(g.dir, dir), 0o777); err != nil {
			return err
		}
	}
	return errors.Join(
		g.write("HEAD", "ref: refs/heads/main\n"),
		g.write("config", "[core]\n\tbare = false\n"+config),
		g.write("info/attributes", "* -text -ident -filter -working-tree-encoding\n"),
	)
}

// extension returns the settings that give a repository the extension name, such as objectFormat, if config has it.
func extension(config, name string) string {
	line := regexp.MustCompile(`(?im)^\s*` + name + `\s*=\s*\w+`).FindString(config)
	if line == "" {
		return ""
	}
	return "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n" + line + "\n"
}

func (g git) write(name, text string) error {
	return os.WriteFile(filepath.Join(g.dir, name), []byte(text), 0o666)
}

func (g git) run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, g.program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = g.tree, in, out, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = ownGroup(), time.Minute
	cmd.Env = []string{
		"GIT_DIR=" + g.dir, "GIT_WORK_TREE=" + g.tree, "HOME=" + g.private, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1",
		"GIT_FLUSH=0", "LC_ALL=C", "PATH=" + os.Getenv("PATH"),
	}
	if err := cmd.Run(); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("git %s: %w: %.500s", args[0], err, strings.TrimSpace(stderr.String())))
	}
	return nil
}

// list returns the output of a command that ends each entry with a NUL.
func (g git) list(ctx context.Context, in io.Reader, args ...string) ([]string, error) {
	var out strings.Builder
	err := g.run(ctx, in, &out, args...)
	return strings.FieldsFunc(out.String(), func(r rune) bool { return r == 0 }), err
}

// commit makes a commit for each branch, with the given files under prefix.
func (g git) commit(ctx context.Context, prefix string, branches map[string]snapshot) error {
	var stream []io.Reader
	text := func(format string, args ...any) {
		stream = append(stream, strings.NewReader(fmt.Sprintf(format, args...)))
	}
	const message = "The workspace before the job\n"
	for branch, files := range branches {
		text("commit refs/heads/%s\ncommitter Troupe <troupe@localhost> %d +0000\ndata %d\n%s", branch, time.Now().Unix(), len(message), message)
		for path, v := range files {
			if v.exists() {
				text("M %o inline \"%s\"\ndata %d\n", v.mode, pathEscapes.Replace(prefix+path), v.size)
				stream = append(stream, v.open())
			}
		}
	}
	text("done\n")
	return g.run(ctx, io.MultiReader(stream...), nil, "fast-import", "--quiet", "--done")
}

var pathEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
