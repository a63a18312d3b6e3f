package jobs

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A Template makes a job's prompt from its fields. It is not safe for concurrent use.
type Template struct {
	text   string
	parsed *template.Template
	names  []string // what may be the names of the fields that it uses

	// These describe the job that is being executed.
	written        map[identity]string // the text of its objects and arrays
	blank          string              // an action that printed an empty field
	printedAnyText bool
}

// An identity tells one decoded object or array from all others.
type identity struct {
	pointer uintptr
	length  int
}

// printFunc is added to the end of each action that prints, as html/template adds its escapers.
const printFunc = "_print"

var (
	fieldName     = regexp.MustCompile(`\.([\pL_][\pL\pN_]*)|"([^"\n]+)"`)
	action        = regexp.MustCompile(`(?s)\{\{.*?\}\}`)
	fieldAction   = regexp.MustCompile(`^\{\{([.$]|index )`)
	singleBraces  = regexp.MustCompile(`\{(\w+)\}`)
	undefinedFunc = regexp.MustCompile(`function "(\w+)" not defined`)
	missingKey    = regexp.MustCompile(`at <(.*)>: map has no entry for key "(.*)"$`)
)

// ParseTemplate parses text in the syntax of package text/template.
func ParseTemplate(text string) (_ *Template, err error) {
	t := &Template{text: text}
	t.parsed, err = template.New("prompt").Option("missingkey=error").Funcs(t.funcs()).Parse(text)
	if err != nil {
		if match := undefinedFunc.FindStringSubmatch(err.Error()); match != nil {
			err = fmt.Errorf("%w: if it is a field, write it with a dot, as {{.%s}}", err, match[1])
		} else if strings.Contains(err.Error(), "bad character") {
			err = fmt.Errorf(`%w: write a name such as test-command as {{index . "test-command"}}`, err)
		}
		return nil, err
	}
	for _, defined := range t.parsed.Templates() {
		addPrint(defined.Root)
	}
	for _, match := range fieldName.FindAllStringSubmatch(strings.Join(action.FindAllString(text, -1), ""), -1) {
		t.names = append(t.names, match[1]+match[2])
	}
	return t, nil
}

// funcs also replaces the built-in functions that make text of their arguments, since they would print a null as "<nil>".
func (t *Template) funcs() template.FuncMap {
	funcs := template.FuncMap{printFunc: t.print}
	for name, format := range map[string]func(...any) string{
		"printf": func(args ...any) string { return fmt.Sprintf(fmt.Sprint(args[0]), args[1:]...) },
		"print":  fmt.Sprint, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
	} {
		funcs[name] = func(first any, rest ...any) (_ string, err error) {
			args := append([]any{first}, rest...)
			for i, arg := range args {
				switch arg.(type) {
				case nil, map[string]any, []any:
					if args[i], err = t.print("an argument of "+name, arg); err != nil {
						return "", err
					}
				}
			}
			return format(args...), nil
		}
	}
	return funcs
}

func (t *Template) isConstant() bool { return !strings.Contains(t.text, "{{") }

func addPrint(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		branch := new(parse.BranchNode)
		switch n := node.(type) {
		case *parse.ActionNode:
			if source := n.String(); len(n.Pipe.Decl) == 0 {
				args := []parse.Node{parse.NewIdentifier(printFunc), &parse.StringNode{NodeType: parse.NodeString, Quoted: strconv.Quote(source), Text: source}}
				n.Pipe.Cmds = append(n.Pipe.Cmds, &parse.CommandNode{NodeType: parse.NodeCommand, Args: args})
			}
		case *parse.IfNode:
			branch = &n.BranchNode
		case *parse.RangeNode:
			branch = &n.BranchNode
		case *parse.WithNode:
			branch = &n.BranchNode
		}
		addPrint(branch.List)
		addPrint(branch.ElseList)
	}
}

// A noValueError is an action whose value is missing, null or empty.
type noValueError string

func (e noValueError) Error() string {
	return fmt.Sprintf(`%s has no value: if it is optional, write it as {{with index . "FIELD"}}{{.}}{{end}}`, string(e))
}

// print returns a value as the file has it, where text/template would give "<no value>" or "map[a:1]".
func (t *Template) print(action string, value any) (text string, err error) {
	switch value.(type) {
	case nil:
		return "", noValueError(action)
	case map[string]any, []any:
		var known bool
		if text, known = t.written[identify(value)]; !known { // a part of an array
			var encoded []byte
			encoded, err = json.Marshal(value, json.Deterministic(true))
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
	return text, err
}

func identify(value any) identity {
	v := reflect.ValueOf(value)
	return identity{v.Pointer(), v.Len()}
}

// execute returns the prompt for a job's fields. Line is what {{.}} prints for a line of text.
func (t *Template) execute(object jsontext.Value, own fields, line string, isTable bool) (string, error) {
	t.written, t.blank, t.printedAnyText = map[identity]string{}, "", false
	data := map[string]any{}
	for name, value := range own {
		data[name] = t.decode(value)
	}
	for _, name := range t.names {
		if value, ok := data[columnFor(own, name)]; ok && isTable {
			data[name] = value
		}
	}
	t.written[identify(data)] = cmp.Or(line, string(object))

	var prompt strings.Builder
	if err := t.parsed.Execute(&prompt, data); err != nil {
		if noValue, ok := errors.AsType[noValueError](err); ok {
			return "", noValue
		}
		if match := missingKey.FindStringSubmatch(err.Error()); match != nil {
			return "", missingError{match[2], "the template uses " + match[1], own}
		}
		return "", err
	}
	if t.blank != "" && (isTable || !t.printedAnyText) { // a table has no other way to leave a value out
		return "", noValueError(t.blank)
	}
	if t.isConstant() {
		for _, match := range singleBraces.FindAllStringSubmatch(t.text, -1) {
			if own[columnFor(own, match[1])] != nil {
				return "", fmt.Errorf("the template has %s: write a field as {{.%s}}", match[0], match[1])
			}
		}
	}
	return prompt.String(), nil
}

// decode returns valid JSON as a template's data.
func (t *Template) decode(raw jsontext.Value) (value any) {
	switch raw.Kind() {
	case '{':
		var members fields
		_ = json.Unmarshal(raw, &members)
		object := map[string]any{}
		for name, member := range members {
			object[name] = t.decode(member)
		}
		value = object
	case '[':
		var elements []jsontext.Value
		_ = json.Unmarshal(raw, &elements)
		array := make([]any, len(elements))
		for i, element := range elements {
			array[i] = t.decode(element)
		}
		value = array
	case '0':
		return decodeNumber(raw)
	default:
		_ = json.Unmarshal(raw, &value)
		return value
	}
	t.written[identify(value)] = string(raw)
	return value
}

// decodeNumber returns a Go number, which a template can compare, if that prints as raw does.
func decodeNumber(raw jsontext.Value) any {
	if n, err := strconv.Atoi(string(raw)); err == nil && strconv.Itoa(n) == string(raw) {
		return n
	}
	if x, err := strconv.ParseFloat(string(raw), 64); err == nil && fmt.Sprint(x) == string(raw) {
		return x
	}
	return raw
}
