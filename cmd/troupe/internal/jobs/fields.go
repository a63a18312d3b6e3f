package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var (
	// anyCaseSettings are the fields that say how a job runs, apart from "session", whose case matters in JSON.
	anyCaseSettings = []string{"workspace", "model", "timeout"}
	knownFields     = slices.Concat([]string{"id", "prompt", "session"}, anyCaseSettings)
)

// fields are those of one job.
type fields map[string]jsontext.Value

// String lists the names, for an error about one that is missing.
func (f fields) String() string {
	return fmt.Sprintf("the job's fields are %.400s", fmt.Sprintf("%.40q", slices.Sorted(maps.Keys(f))))
}

// find returns name if it is a field, or else the first field that is the same as it, or else name.
func (f fields) find(name string, same func(a, b string) bool) string {
	if f[name] != nil {
		return name
	}
	var first string
	for field := range f {
		if same(field, name) && (first == "" || field < first) {
			first = field
		}
	}
	return cmp.Or(first, name)
}

func sameColumn(a, b string) bool { return fold(a) == fold(b) }

// fold makes "Problem Statement", "problem-statement" and "problem_statement" the same name.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// A builder makes jobs of records, and checks them against each other.
type builder struct {
	Options
	isTable  bool
	jobs     []Job
	lines    map[string]int // where each id was first seen
	sessions map[string]Job // each session's first job
}

func (b *builder) add(rec record) error {
	if rec.err != nil {
		return rec.err
	}
	job := Job{ID: NumberID(rec.number), HasDefaultID: true, Prompt: rec.prompt, Input: rec.object, line: rec.line}
	if rec.object == nil && b.Template != nil {
		job.Input, _ = json.Marshal(map[string]string{"prompt": rec.prompt})
	}
	var own fields
	if job.Input != nil {
		_ = json.Unmarshal(job.Input, &own) // it is a valid object
	}
	for _, step := range []func(*Job, fields) error{b.readPrompt, b.readID, b.readSettings, b.findWorkspace, b.joinSession} {
		if err := step(&job, own); err != nil {
			return err
		}
	}
	if b.Template != nil && b.Template.constant && job.Workspace == "" && job.Model == "" {
		return fmt.Errorf("the template uses no field, such as {{.prompt}}, so jobs must differ in workspace or model (%s)", own)
	}
	b.jobs = append(b.jobs, job)
	return job.Check()
}

func (b *builder) readPrompt(job *Job, own fields) (err error) {
	const advice = "add it, or make the prompt with --template '{{.FIELD}}'"
	switch value := own["prompt"]; {
	case b.Template != nil:
		job.Prompt, err = b.Template.execute(cmp.Or(job.Prompt, string(job.Input)), own, b.isTable)
	case job.Input == nil:
	case value == nil && b.isTable:
		err = fmt.Errorf(`the column "prompt" is missing: %s; a table's first row must name its columns (%s)`, advice, own)
	case value == nil:
		err = fmt.Errorf(`the field "prompt" is missing: %s (%s)`, advice, own)
	case value.Kind() != '"':
		err = errors.New(`"prompt" is not a string`)
	default:
		err = json.Unmarshal(value, &job.Prompt)
	}
	return err
}

// setting returns a string or a number, and the zero ID if the field is missing, null or only data.
func (b *builder) setting(own fields, name string) (value ID, err error) {
	if slices.Contains(anyCaseSettings, name) {
		name = own.find(name, strings.EqualFold)
	}
	if raw, ok := own[name]; ok && !b.isData(name) {
		if err := value.UnmarshalJSON(raw); err != nil {
			return value, badSetting(name, err.Error())
		}
	}
	if b.isTable {
		value.text = strings.TrimSpace(value.text)
	}
	return value, nil
}

func (b *builder) isData(name string) bool {
	return name != b.IDField && slices.ContainsFunc(b.DataFields, func(data string) bool { return strings.EqualFold(data, name) })
}

func badSetting(name, problem string) error {
	return fmt.Errorf("%q %s; if it is only data, add --data-field %[1]s", name, problem)
}

func (b *builder) readID(job *Job, own fields) error {
	name := cmp.Or(b.IDField, "id")
	if b.isTable && b.IDField != "" {
		name = own.find(name, sameColumn)
	}
	switch id, err := b.setting(own, name); {
	case id.text != "":
		job.ID, job.HasDefaultID = id, false
	case b.IDField != "":
		return fmt.Errorf("--id-field names %q, which is missing, empty, or not a string or a number (%s)", name, own)
	case err != nil:
		return err
	case !b.isTable && own[name].Kind() == '"' && !b.isData(name):
		return fmt.Errorf("%q is empty", name)
	}
	if first, repeated := b.lines[job.ID.text]; repeated {
		return fmt.Errorf("the id %q is also that of line %d", job.ID, first)
	}
	b.lines[job.ID.text] = job.line
	return nil
}

// thousands matches a number as a German spreadsheet writes 1200.
var thousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

func (b *builder) readSettings(job *Job, own fields) error {
	session, err1 := b.setting(own, "session")
	folder, err2 := b.setting(own, "workspace")
	model, err3 := b.setting(own, "model")
	timeout, err4 := b.setting(own, "timeout")
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	job.Session, job.folder, job.Model = session.text, folder.text, strings.TrimSpace(model.text)
	duration := timeout.text
	if seconds, err := strconv.ParseFloat(duration, 64); err == nil {
		duration = fmt.Sprintf("%fs", seconds)
	}
	job.Timeout, _ = time.ParseDuration(duration)
	switch {
	case strings.ContainsFunc(job.Model, unicode.IsSpace):
		return badSetting("model", fmt.Sprintf("is %.40q, which is not a model's name", job.Model))
	case !timeout.number && thousands.MatchString(timeout.text):
		return fmt.Errorf(`"timeout" is %q, which could be %ss or %[1]ss: write one of those`, timeout, strings.Replace(timeout.text, ".", "", 1))
	case timeout.text != "" && job.Timeout <= 0:
		return badSetting("timeout", fmt.Sprintf("is %.40q, and not a time above zero such as 90s, 10m or a number of seconds", timeout))
	}
	return nil
}

// findWorkspace makes the path of a job's folder absolute, and checks it if it is on this machine.
func (b *builder) findWorkspace(job *Job, _ fields) (err error) {
	switch folder := job.folder; {
	case folder == "":
		return nil
	case filepath.IsAbs(folder):
		job.Workspace = filepath.Clean(folder)
	case b.Remote:
		err = fmt.Errorf("the workspace %q must be an absolute path, since it is on a node", folder)
	case strings.HasPrefix(folder, "~/"):
		job.Workspace, err = os.UserHomeDir()
		job.Workspace = filepath.Join(job.Workspace, folder[2:])
	default:
		job.Workspace, err = filepath.Abs(filepath.Join(b.Dir, folder))
	}
	if err != nil || b.Remote {
		return err
	}
	if info, err := os.Stat(job.Workspace); err != nil {
		return fmt.Errorf("the workspace, which starts from the jobs file's folder if it is relative: %w", err)
	} else if !info.IsDir() {
		return fmt.Errorf("the workspace %s is not a folder", job.Workspace)
	}
	return nil
}

// joinSession gives a job the workspace and the model of its session's first job.
func (b *builder) joinSession(job *Job, _ fields) error {
	switch first, started := b.sessions[job.Session]; {
	case job.Session == "":
	case !started:
		b.sessions[job.Session] = *job
	case job.Workspace != "" && job.Workspace != first.Workspace, job.Model != "" && job.Model != first.Model:
		return fmt.Errorf("the session %q starts on line %d with another workspace or model: its first job sets those for all", job.Session, first.line)
	default:
		job.Workspace, job.folder, job.Model = first.Workspace, first.folder, first.Model
	}
	return nil
}
