package jobs

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Template makes a job's prompt from its fields. It is not safe for concurrent use.
type Template struct {
	parsed   *template.Template
	constant bool     // it has no action
	names    []string // what may be the names of the fields that it uses

	// These describe the job that is being executed.
	written        map[string]string // the text of its objects and arrays, by [identify]
	null, blank    string            // an action that printed a null, and one that printed an empty field
	printedAnyText bool
}

// identify tells a decoded object or array from all others, its own parts included.
func identify(value any) string { return fmt.Sprintf("%p %d", value, reflect.ValueOf(value).Len()) }

// printFunc is added to the end of each action that prints, as html/template adds its escapers.
const printFunc = "_print"

var (
	action      = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	fieldName   = regexp.MustCompile(`\.([\pL_][\pL\pN_]*)|"([^"\n]+)"`)
	fieldAction = regexp.MustCompile(`^\{\{([.$]|index )`)
)

// ParseTemplate parses text in the syntax of package text/template.
func ParseTemplate(text string) (_ *Template, err error) {
	t := &Template{constant: !strings.Contains(text, "{{")}
	if t.parsed, err = template.New("prompt").Option("missingkey=error").Funcs(t.funcs()).Parse(text); err != nil {
		return nil, fmt.Errorf(`%w (write a field as {{.name}} or {{index . "any name"}})`, err)
	}
	for _, defined := range t.parsed.Templates() {
		addPrint(defined.Root)
	}
	for _, match := range fieldName.FindAllStringSubmatch(strings.Join(action.FindAllString(text, -1), ""), -1) {
		t.names = append(t.names, match[1]+match[2])
	}
	return t, nil
}

// uses reports whether the template may use a column, whose name is folded.
func (t *Template) uses(column string) bool {
	return column != "" && slices.ContainsFunc(t.names, func(name string) bool { return fold(name) == column })
}

// funcs also replaces the built-in functions that make text of their arguments, since they would print a null as "<nil>".
func (t *Template) funcs() template.FuncMap {
	funcs := template.FuncMap{printFunc: t.print}
	for name, format := range map[string]func(...any) string{
		"printf": func(args ...any) string { return fmt.Sprintf(fmt.Sprint(args[0]), args[1:]...) },
		"print":  fmt.Sprint, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
	} {
		funcs[name] = func(args ...any) string {
			for i, arg := range args {
				switch arg.(type) {
				case nil, map[string]any, []any:
					args[i] = t.print("an argument of "+name, arg)
				}
			}
			return format(args...)
		}
	}
	return funcs
}

func addPrint(lists ...*parse.ListNode) {
	for _, list := range lists {
		if list == nil {
			continue
		}
		for _, node := range list.Nodes {
			switch n := node.(type) {
			case *parse.ActionNode:
				if source := n.String(); len(n.Pipe.Decl) == 0 {
					args := []parse.Node{parse.NewIdentifier(printFunc), &parse.StringNode{NodeType: parse.NodeString, Quoted: strconv.Quote(source), Text: source}}
					n.Pipe.Cmds = append(n.Pipe.Cmds, &parse.CommandNode{NodeType: parse.NodeCommand, Args: args})
				}
			case *parse.IfNode:
				addPrint(n.List, n.ElseList)
			case *parse.RangeNode:
				addPrint(n.List, n.ElseList)
			case *parse.WithNode:
				addPrint(n.List, n.ElseList)
			}
		}
	}
}

// print returns a value as the file has it, where text/template would give "map[a:1]", and notes one that is null or empty.
func (t *Template) print(action string, value any) (text string) {
	switch value.(type) {
	case nil:
		t.null = action
	case map[string]any, []any:
		if text = t.written[identify(value)]; text == "" { // a part of an array
			encoded, _ := json.Marshal(value, json.Deterministic(true)) // it was JSON
			text = string(encoded)
		}
	default:
		text = fmt.Sprint(value)
	}
	if strings.TrimSpace(text) != "" {
		t.printedAnyText = true
	} else if fieldAction.MatchString(action) {
		t.blank = action
	}
	return text
}

// execute returns the prompt for a job's fields. Whole is what {{.}} prints.
func (t *Template) execute(whole string, own fields, isTable bool) (string, error) {
	t.written, t.null, t.blank, t.printedAnyText = map[string]string{}, "", "", false
	data := t.decodeObject(own)
	for _, name := range t.names {
		if value, ok := data[own.find(name, sameColumn)]; ok && isTable {
			data[name] = value
		}
	}
	t.written[identify(data)] = whole

	var prompt strings.Builder
	if err := t.parsed.Execute(&prompt, data); err != nil {
		return "", fmt.Errorf("%w (%s)", err, own)
	}
	if t.null == "" && (isTable || !t.printedAnyText) { // a table has no other way to leave a value out
		t.null = t.blank
	}
	if t.null != "" {
		return "", fmt.Errorf(`%s has no value: if it is optional, write it as {{with index . "FIELD"}}{{.}}{{end}}`, t.null)
	}
	return prompt.String(), nil
}

func (t *Template) decodeObject(members fields) map[string]any {
	object := map[string]any{}
	for name, member := range members {
		object[name] = t.decode(member)
	}
	return object
}

// decode returns valid JSON as a template's data.
func (t *Template) decode(raw jsontext.Value) (value any) {
	switch raw.Kind() {
	case '{':
		var members fields
		_ = json.Unmarshal(raw, &members)
		value = t.decodeObject(members)
	case '[':
		var elements []jsontext.Value
		_ = json.Unmarshal(raw, &elements)
		array := make([]any, len(elements))
		for i, element := range elements {
			array[i] = t.decode(element)
		}
		value = array
	case '0': // a Go number, which a template can compare, if that prints as raw does
		if n, err := strconv.Atoi(string(raw)); err == nil && strconv.Itoa(n) == string(raw) {
			return n
		}
		if x, err := strconv.ParseFloat(string(raw), 64); err == nil && fmt.Sprint(x) == string(raw) {
			return x
		}
		return raw
	default:
		_ = json.Unmarshal(raw, &value)
		return value
	}
	t.written[identify(value)] = string(raw)
	return value
}
