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

// git runs git with none of the user's or the system's settings, on repositories that this package has made.
type git struct {
	program string
	private string // a folder that no agent reaches
}

// A repository is one of those. Its work tree, if it needs one, is the folder tree beside it.
type repository struct {
	git
	dir, tree string
}

// withRepository calls use with a new, empty repository, and then removes that. Config is added to its settings.
func (g git) withRepository(config string, use func(repository) error) error {
	top, err := os.MkdirTemp(g.private, "git")
	if err != nil {
		return err
	}
	defer os.RemoveAll(top) //nolint:errcheck // it goes with the copy at the latest
	r := repository{git: g, dir: filepath.Join(top, "git"), tree: filepath.Join(top, "tree")}
	if err := errors.Join(r.create(config), os.Mkdir(r.tree, 0o700)); err != nil {
		return err
	}
	return use(r)
}

var (
	usesSHA256   = regexp.MustCompile(`(?i)objectformat\s*=\s*sha256`)
	usesReftable = regexp.MustCompile(`(?i)refstorage\s*=\s*reftable`)
)

const extensions = "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n"

// noConversions, in info/attributes, makes git take files as they are, whatever a .gitattributes says.
const noConversions = "* -text -ident -filter -working-tree-encoding\n"

// objectFormat returns the settings with which a repository names its objects as the one that has config does.
func objectFormat(config string) string {
	if usesSHA256.MatchString(config) {
		return extensions + "\tobjectFormat = sha256\n"
	}
	return ""
}

// create does what "git init" does, but fails if anything is at r.dir.
func (r repository) create(config string) error {
	for _, dir := range []string{".", "objects", "refs", "info", "hooks"} {
		if err := os.Mkdir(filepath.Join(r.dir, dir), 0o777); err != nil {
			return err
		}
	}
	return errors.Join(r.write("HEAD", "ref: refs/heads/main\n"), r.write("config", "[core]\n\tbare = false\n"+config))
}

func (r repository) write(name, text string) error {
	return os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o666)
}

func (r repository) run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, r.program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = r.tree, in, out, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = ownGroup(), time.Minute
	cmd.Env = []string{
		"GIT_DIR=" + r.dir, "GIT_WORK_TREE=" + r.tree, "HOME=" + r.private, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1",
		"GIT_FLUSH=0", "LC_ALL=C", "PATH=" + os.Getenv("PATH"),
	}
	if err := cmd.Run(); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("git %s: %w: %.500s", args[0], err, strings.TrimSpace(stderr.String())))
	}
	return nil
}

// list returns the output of a command that ends each entry with a NUL.
func (r repository) list(ctx context.Context, in io.Reader, args ...string) ([]string, error) {
	var out strings.Builder
	err := r.run(ctx, in, &out, args...)
	return strings.FieldsFunc(out.String(), func(r rune) bool { return r == 0 }), err
}

// exitedWith reports whether err is that of a git that exited with code.
func exitedWith(err error, code int) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == code
}

// commit makes a commit for each branch, with the given files under prefix.
func (r repository) commit(ctx context.Context, s *spool, prefix string, branches map[string]snapshot) error {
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
				stream = append(stream, s.open(v))
			}
		}
		text("\n")
	}
	text("done\n")
	return r.run(ctx, io.MultiReader(stream...), nil, "fast-import", "--quiet", "--done")
}

var pathEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
