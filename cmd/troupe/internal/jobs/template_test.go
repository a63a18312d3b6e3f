package jobs

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func templated(text string) Options { return Options{Template: must.Get(ParseTemplate(text))} }

const dataset = `{"task":"<a> & {{.b}}","big":12345678901234567890,"price":1.50,"n":0,"ok":false,"none":null,"hints":"",` +
	`"tests":["x", "y"],"meta":{"z":1e3,"a":[{}]},"two words":"w"}`

func TestTemplatesPrintValuesAsWritten(t *testing.T) {
	for text, want := range map[string]string{
		"{{.task}}":                                 "<a> & {{.b}}",
		"{{.big}} {{.price}} {{.n}} {{.ok}}":        "12345678901234567890 1.50 0 false",
		"{{.tests}} {{.meta}} {{.meta.a}}":          `["x","y"] {"z":1e3,"a":[{}]} [{}]`,
		"{{range .tests}}- {{.}}\n{{end}}":          "- x\n- y\n",
		"{{slice .tests 0 1}} {{.meta.z}}":          `["x"] 1e3`,
		`{{index . "two words"}}{{.hints}}!`:        "w!",
		`a{{with index . "absent"}}{{.}}{{end}}`:    "a",
		`{{printf "%.5s %s" .tests .meta.a}}`:       `["x", [{}]`,
		`{{or .none "nothing"}}`:                    "nothing",
		"{{if lt .n 1}}few{{else}}{{.none}}{{end}}": "few",
		`{{$x := .n}}{{printf "%03d" $x}}`:          "000",
	} {
		must.Equal(t, read(t, "j", dataset, templated(text))[0].Prompt, want)
	}
}

func TestATemplateWithoutAValueIsAnError(t *testing.T) {
	for text, says := range map[string]string{
		"{{.issue}}":                   `no entry for key "issue" (the job's fields are ["big" `,
		"{{.meta.b}}":                  "<.meta.b>",
		"{{.none}}":                    "line 2: {{.none}} has no value",
		`{{index . "absent"}}`:         `{{index . "absent"}} has no value`,
		"{{if .task}}{{.none}}{{end}}": "has no value",
		"Fix {{.hints}}":               "line 2: {{.hints}} has no value",
		`{{printf "%.9s" .none}}`:      "line 2: an argument of printf has no value",
		`{{index . "absent" | html}}`:  "line 2: an argument of html has no value",
		"prompt.tmpl":                  "the template uses no field",
		"Fix {task}":                   "the template uses no field",
		`{{define "d"}}{{.none}}{{end}}{{template "d" .}}`: "has no value",
	} {
		must.Contain(t, refusal("j", "\n"+dataset, templated(text)), says)
	}
	_, err := ParseTemplate("Fix {{ task }}")
	must.Contain(t, fmt.Sprint(err), `"task"`, "{{.name}}")
	_, err = ParseTemplate("Run {{.test-command}}")
	must.Contain(t, fmt.Sprint(err), `{{index . "`)
}

func TestOnePromptForManyWorkspaces(t *testing.T) {
	opts := templated("Migrate {this}")
	opts.Dir = withRepos(t)
	must.Equal(t, brief(read(t, "stdin", "workspace\na\nb", opts)), "[{1 Migrate {this} } {2 Migrate {this} }]")
}

func TestAnEmptyCellIsAMissingValue(t *testing.T) {
	const text = "repo,task\nr,a\nr,"
	must.Contain(t, refusal("j", text, templated("{{.repo}}: {{.task}}")), "line 3: {{.task}} has no value")
	must.Equal(t, brief(read(t, "j", text, templated(`{{.repo}}{{" "}}{{with .task}}{{.}}{{end}}`))), "[{1 r a } {2 r  }]")
}

func TestTemplatesOnTablesAndText(t *testing.T) {
	for _, c := range []struct{ template, text, input string }{
		{"Fix {{.problem_statement}}", "Repo;Problem Statement\nr;it", `{"Repo":"r","Problem Statement":"it"}`},
		{`Fix {{index . "problem statement"}}`, "Problem Statement\nit", `{"Problem Statement":"it"}`},
		{"Fix {{.prompt}}", "it", `{"prompt":"it"}`},
		{"Fix {{.}}", "it", `{"prompt":"it"}`},
	} {
		jobs := read(t, "stdin", c.text, templated(c.template))
		must.Equal(t, brief(jobs), "[{1 Fix it }]")
		must.Equal(t, string(jobs[0].Input), c.input)
	}
}
