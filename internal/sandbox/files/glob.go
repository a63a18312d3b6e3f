package files

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// GlobDescription describes [Files.Glob] to the model.
const GlobDescription = "Lists the files whose paths match a glob, the most recently changed first, up to 100. Prefer it to find. " +
	"It includes hidden files, but not .git or ignored files, and follows no symbolic link inside the folder."

// GlobArgs are the arguments of the glob tool.
type GlobArgs struct {
	Pattern  string `json:"pattern" jsonschema:"A glob, such as src/**/*.{js,ts}. One without a slash matches file names at any depth."`
	Path     string `json:"path,omitempty" jsonschema:"The folder to search. The default is the working directory."`
	NoIgnore bool   `json:"no_ignore,omitempty" jsonschema:"Also search what .gitignore and .ignore files exclude. The default is false."`
}

const maxPaths = 100

// Glob lists the files that match a pattern.
func (f *Files) Glob(ctx context.Context, _ string, args GlobArgs) (string, error) {
	filter, err := newFilter("pattern", args.Pattern)
	if err != nil {
		return "", err
	}
	path, filter := filter.narrow(args.Path)
	var found newest
	return f.search(ctx, path, &search{filter: filter, noIgnore: args.NoIgnore, visit: found.add}, found.String)
}

// newest counts files, and keeps the most recently changed.
type newest struct {
	files []datedPath
	total int
}

type datedPath struct {
	path    string
	changed time.Time
}

func (n *newest) add(_ context.Context, c candidate) error {
	info, err := c.dir.Lstat(c.name)
	if err != nil {
		return err
	}
	n.total++
	if n.files = append(n.files, datedPath{c.shown, info.ModTime()}); len(n.files) == 2*maxPaths {
		n.trim()
	}
	return nil
}

func (n *newest) trim() {
	slices.SortStableFunc(n.files, func(a, b datedPath) int { return b.changed.Compare(a.changed) })
	n.files = n.files[:min(len(n.files), maxPaths)]
}

func (n *newest) String() string {
	if n.total == 0 {
		return "No files found"
	}
	n.trim()
	var lines []string
	size := 0
	for _, file := range n.files {
		if size += len(file.path) + 1; size <= maxBytes {
			lines = append(lines, file.path)
		}
	}
	if len(lines) < n.total {
		lines = append(lines, fmt.Sprintf("(Showing the newest %d of %d files. Narrow the path or the pattern.)", len(lines), n.total))
	}
	return strings.Join(lines, "\n")
}
