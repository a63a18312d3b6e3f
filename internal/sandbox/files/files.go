// Package files implements the agent's read, write, edit, glob and grep tools.
//
// They run in the host process, with its rights, so the kernel does not confine them.
// Instead a path is resolved to one without symbolic links, checked against the allowed
// paths, and then opened in a way that fails if a link has appeared in it meanwhile.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Access says which files a session may use.
type Access struct {
	// Dir is the working directory, for relative paths.
	Dir string
	// Paths returns the allowed files and folders, absolute and without symbolic links.
	// "/" means everything. What is writable is readable too. Each tool call asks once.
	Paths func() (read, write []string, err error)
	// HostPath, if it is set, says where the host has a path of the session, whose /tmp may be its own.
	HostPath func(path string) string
}

// Files serves the file tools of one session and its subagents. It is safe for concurrent use.
// A tool's result, or the text of its error, is meant for the model.
type Files struct {
	access Access
	seen   versions
}

// New returns the file tools for a session. They hold nothing that needs closing.
func New(access Access) *Files {
	if access.HostPath == nil {
		access.HostPath = func(path string) string { return path }
	}
	return &Files{access: access}
}

// maxPath is Linux's limit, in bytes.
const maxPath = 4096

// call runs a tool on the absolute form of path, and names the tool and the path in its error.
func (f *Files) call(verb, path string, tool func(path string) (string, error)) (string, error) {
	switch {
	case strings.TrimSpace(path) == "":
		return "", errors.New("file_path must not be empty")
	case len(path) > maxPath:
		return "", fmt.Errorf("file_path must not be longer than %d bytes", maxPath)
	}
	path = f.abs(path)
	result, err := tool(path)
	if err != nil {
		return "", fmt.Errorf("cannot %s %q: %w", verb, path, cause(err))
	}
	return strings.ToValidUTF8(result, "\uFFFD"), nil
}

func (f *Files) abs(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	dir := f.access.Dir
	if !filepath.IsLocal(path) {
		// As for a command, ".." is the parent of the real working directory.
		if resolved, err := f.resolve(dir); err == nil {
			dir = resolved
		}
	}
	return filepath.Join(dir, path)
}

// cause drops the system call and the file name from an error of package os.
func cause(err error) error {
	switch e := err.(type) { //nolint:errorlint // an error that was wrapped on purpose keeps its text
	case *fs.PathError:
		err = e.Err
	case *os.LinkError:
		err = e.Err
	default:
		return err
	}
	if errors.Is(err, fs.ErrNotExist) {
		return errNotFound
	}
	return err
}

// envelope is the form in which read and write answer.
func envelope(path, content string) string {
	return "<path>" + path + "</path>\n<type>file</type>\n<content>\n" + content + "\n</content>"
}
