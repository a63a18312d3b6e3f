package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var (
	// anyCaseSettings are the fields that say how a job runs, apart from "session", whose case matters in JSON.
	anyCaseSettings = []string{"workspace", "model", "timeout"}
	knownFields     = slices.Concat([]string{"id", "prompt", "session"}, anyCaseSettings)
)

type fields map[string]jsontext.Value

// A missingError is a field that a job needs and does not have.
type missingError struct {
	name, advice string
	has          fields
}

func (e missingError) Error() string {
	const most = 20
	names := slices.Sorted(maps.Keys(e.has))
	for i, name := range names {
		names[i] = fmt.Sprintf("%.40q", name)
	}
	if len(names) > most {
		names = append(names[:most], "…")
	}
	return fmt.Sprintf("the field %q is missing: %s (the job has %s)", e.name, e.advice, cmp.Or(strings.Join(names, ", "), "no fields"))
}

// A builder makes jobs of records, and checks them against each other.
type builder struct {
	Options
	isTable  bool
	jobs     []Job
	lines    map[string]int  // where each id was first seen
	sessions map[string]Job  // each session's first job
	seen     map[string]bool // the names of the fields that have a value
}

func newBuilder(opts Options, isTable bool) *builder {
	return &builder{Options: opts, isTable: isTable, lines: map[string]int{}, sessions: map[string]Job{}, seen: map[string]bool{}}
}

func (b *builder) add(rec record) (err error) {
	job := Job{ID: NumberID(rec.number), HasDefaultID: true, Prompt: rec.prompt, Input: rec.object, line: rec.line}
	if rec.object == nil && b.Template != nil {
		job.Input, _ = json.Marshal(map[string]string{"prompt": rec.prompt})
	}
	var own fields
	if job.Input != nil {
		if err := json.Unmarshal(job.Input, &own); err != nil {
			return err
		}
	}
	switch {
	case b.Template != nil:
		job.Prompt, err = b.Template.execute(job.Input, own, rec.prompt, b.isTable)
	case rec.object != nil:
		job.Prompt, err = b.prompt(own)
	}
	if err != nil {
		return err
	}
	if err := b.readID(&job, own); err != nil {
		return err
	}
	if err := b.readSettings(&job, own); err != nil {
		return err
	}
	if err := job.Check(); err != nil {
		return err
	}
	if first, repeated := b.lines[job.ID.text]; repeated {
		return fmt.Errorf("the id %q is also that of line %d", job.ID, first)
	}
	b.lines[job.ID.text] = rec.line
	if err := b.joinSession(&job); err != nil {
		return err
	}
	if b.Template != nil && b.Template.isConstant() && job.Workspace == "" && job.Model == "" {
		return missingError{"workspace", "the template uses no field, such as {{.prompt}}, so jobs must differ in workspace or model", own}
	}
	for name, value := range own {
		b.seen[name] = b.seen[name] || value.Kind() != 'n' && string(value) != `""`
	}
	b.jobs = append(b.jobs, job)
	return b.checkWorkspace(job)
}

func (b *builder) prompt(own fields) (prompt string, err error) {
	value, ok := own["prompt"]
	if !ok {
		return "", missingError{"prompt", adviseOnPrompt(own, b.isTable), own}
	}
	if value.Kind() != '"' {
		return "", errors.New(`"prompt" is not a string`)
	}
	err = json.Unmarshal(value, &prompt)
	return prompt, err
}

func adviseOnPrompt(own fields, isTable bool) string {
	example := "FIELD"
	for _, name := range []string{"problem_statement", "input", "question", "task", "text"} {
		if _, ok := own[name]; ok {
			example = name
			break
		}
	}
	advice := fmt.Sprintf("add it, or make the prompt with --template '{{.%s}}'", example)
	if isTable {
		advice += "; a table's first row must name its columns"
	}
	return advice
}

// text returns a string or a number, and the zero ID if the field is missing, null or only data.
func (b *builder) text(own fields, name string) (value ID, err error) {
	if raw, ok := own[name]; ok && !b.isData(name) {
		if err := value.UnmarshalJSON(raw); err != nil {
			return value, b.badSetting(name, err)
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

func (b *builder) badSetting(name string, err error) error {
	if name == b.IDField {
		return fmt.Errorf("%q %w", name, err)
	}
	return fmt.Errorf("%q %w; if it is only data, add --data-field %[1]s", name, err)
}

func (b *builder) readID(job *Job, own fields) error {
	name := cmp.Or(b.IDField, "id")
	if b.isTable && b.IDField != "" {
		name = columnFor(own, name)
	}
	id, err := b.text(own, name)
	switch {
	case err != nil:
		return err
	case id.text != "":
		job.ID, job.HasDefaultID = id, false
	case b.IDField != "" && own[name] == nil:
		return missingError{name, "--id-field names it", own}
	case b.IDField != "", !b.isTable && own[name].Kind() == '"' && !b.isData(name):
		return fmt.Errorf("%q is empty", name)
	}
	return nil
}

// columnFor returns the column that name stands for, whatever its case and spaces, or else name.
func columnFor(own fields, name string) string {
	if own[name] == nil {
		for _, column := range slices.Sorted(maps.Keys(own)) {
			if fold(column) == fold(name) {
				return column
			}
		}
	}
	return name
}

// notes name the fields that do nothing, in case one is misspelled, and the settings
// among a data set's fields, in case one only happens to have a setting's name.
func (b *builder) notes() (notes []string) {
	var data, set []string
	for _, name := range slices.Sorted(maps.Keys(b.seen)) {
		switch {
		case !b.seen[name] || b.isData(name) || b.IDField != "" && fold(name) == fold(b.IDField):
		case slices.Contains(anyCaseSettings, strings.ToLower(name)), name == "session" && b.Template != nil:
			set = append(set, name)
		case !slices.Contains(knownFields, name):
			data = append(data, name)
		}
	}
	if len(data) > 0 && b.Template == nil && !b.Scripted {
		notes = append(notes, "these fields are only copied to the results: "+strings.Join(data, ", "))
	}
	if len(data) > 0 && len(set) > 0 {
		notes = append(notes, "jobs set their own "+strings.Join(set, ", ")+"; if such a field is only data, name it in --data-field")
	}
	return notes
}
