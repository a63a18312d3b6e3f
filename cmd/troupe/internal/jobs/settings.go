package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

func (b *builder) readSettings(job *Job, own fields) error {
	session, err1 := b.text(own, "session")
	folder, err2 := b.text(own, inAnyCase(own, "workspace"))
	model, err3 := b.text(own, inAnyCase(own, "model"))
	timeout, err4 := b.text(own, inAnyCase(own, "timeout"))
	err := cmp.Or(err1, err2, err3, err4)
	if err != nil {
		return err
	}
	job.Session, job.folder, job.Model = session.text, folder.text, strings.TrimSpace(model.text)
	if strings.ContainsFunc(job.Model, unicode.IsSpace) {
		return b.badSetting("model", fmt.Errorf("is %.40q, which is not a model's name", job.Model))
	}
	if job.Timeout, err = parseTimeout(timeout); err != nil {
		return b.badSetting("timeout", err)
	}
	job.Workspace, err = b.workspace(job.folder)
	return err
}

// inAnyCase returns the field that has name in any case, as JSON that is exported from a spreadsheet may, or else name.
func inAnyCase(own fields, name string) string {
	if field := columnFor(own, name); strings.EqualFold(field, name) {
		return field
	}
	return name
}

// thousands matches a number as a German spreadsheet writes 1200.
var thousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

// parseTimeout reads a duration, or a number of seconds.
func parseTimeout(value ID) (time.Duration, error) {
	text := value.text
	switch {
	case text == "":
		return 0, nil
	case !value.number && thousands.MatchString(text):
		return 0, fmt.Errorf("is %q, which could be %ss or %[1]ss: write one of those", text, strings.Replace(text, ".", "", 1))
	}
	limit, err := time.ParseDuration(text)
	if seconds, notNumber := strconv.ParseFloat(text, 64); notNumber == nil {
		limit, err = time.ParseDuration(fmt.Sprintf("%fs", seconds))
	}
	if err != nil || limit <= 0 {
		return 0, fmt.Errorf("is %.40q, and not a time above zero such as 90s, 10m or a number of seconds", text)
	}
	return limit, nil
}

// workspace returns the absolute path of a job's folder.
func (b *builder) workspace(folder string) (string, error) {
	switch {
	case folder == "":
		return "", nil
	case filepath.IsAbs(folder):
		return filepath.Clean(folder), nil
	case b.Remote:
		return "", fmt.Errorf("the workspace %q must be an absolute path, since it is on a node", folder)
	case strings.HasPrefix(folder, "~/"):
		home, err := os.UserHomeDir()
		return filepath.Join(home, folder[2:]), err
	}
	return filepath.Abs(filepath.Join(b.Dir, folder))
}

func (b *builder) checkWorkspace(job Job) error {
	if job.Workspace == "" || b.Remote {
		return nil
	}
	info, err := os.Stat(job.Workspace)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !filepath.IsAbs(job.folder):
		return fmt.Errorf("the workspace %s does not exist; a relative one starts from the jobs file's folder", job.Workspace)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the workspace %s does not exist", job.Workspace)
	case err != nil:
		return fmt.Errorf("the workspace: %w", err)
	case !info.IsDir():
		return fmt.Errorf("the workspace %s is not a folder", job.Workspace)
	}
	return nil
}

// joinSession gives a job the workspace and the model of its session's first job.
func (b *builder) joinSession(job *Job) error {
	first, started := b.sessions[job.Session]
	if !started {
		if job.Session != "" {
			b.sessions[job.Session] = *job
		}
		return nil
	}
	differs := ""
	switch {
	case job.Workspace != "" && job.Workspace != first.Workspace:
		differs = "workspace"
	case job.Model != "" && job.Model != first.Model:
		differs = "model"
	default:
		job.Workspace, job.folder, job.Model = first.Workspace, first.folder, first.Model
		return nil
	}
	return fmt.Errorf("the session %q starts on line %d with another %s: its first job sets that for all its jobs", job.Session, first.line, differs)
}
