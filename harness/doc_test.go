package harness_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func packageDoc(name string) *doc.Package {
	fset := token.NewFileSet()
	var files []*ast.File
	for _, path := range must.Get(filepath.Glob(filepath.Join("..", name, "*.go"))) {
		files = append(files, must.Get(parser.ParseFile(fset, path, nil, parser.ParseComments)))
	}
	return must.Get(doc.NewFromFiles(fset, files, name))
}

// members returns the exported fields, methods and constants of a type, less the standard library's interfaces.
func members(t *doc.Type) (names []string) {
	if fields, ok := t.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType); ok {
		for _, field := range fields.Fields.List {
			for _, name := range field.Names {
				names = append(names, name.Name)
			}
		}
	}
	for _, method := range t.Methods {
		if method.Level == 0 && !slices.Contains([]string{"Error", "MarshalJSON", "UnmarshalJSON"}, method.Name) {
			names = append(names, method.Name)
		}
	}
	for _, constants := range t.Consts {
		names = append(names, constants.Names...)
	}
	return names
}

var (
	listedField = regexp.MustCompile(`(?m)^\t(\w+(?:, \w+)*) +(\S+)`)
	qualifier   = regexp.MustCompile(`\w+\.`)
)

// fieldType returns the type of a struct's field without its package, or "" if there is no such field.
func fieldType(t *doc.Type, name string) string {
	for _, field := range t.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType).Fields.List {
		if slices.ContainsFunc(field.Names, func(id *ast.Ident) bool { return id.Name == name }) {
			return qualifier.ReplaceAllString(types.ExprString(field.Type), "")
		}
	}
	return ""
}

// go doc shows nothing of an alias but its comment, so that must keep up with the type.
func TestAliasesDocumentTheirMembers(t *testing.T) {
	aliases := 0
	for _, alias := range packageDoc("harness").Types {
		target, ok := alias.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		aliases++
		pkg := target.X.(*ast.Ident).Name
		must.Contain(t, alias.Doc, "["+pkg+"."+target.Sel.Name+"]")
		all := packageDoc(pkg).Types
		declared := all[slices.IndexFunc(all, func(t *doc.Type) bool { return t.Name == target.Sel.Name })]
		for _, name := range members(declared) {
			shown := slices.Contains(members(alias), name) || regexp.MustCompile(`\b`+name+`\b`).MatchString(alias.Doc)
			must.True(t, shown, "the documentation of %s shows %s", alias.Name, name)
		}
		for _, field := range listedField.FindAllStringSubmatch(alias.Doc, -1) {
			for name := range strings.SplitSeq(field[1], ", ") {
				listed, want := qualifier.ReplaceAllString(field[2], ""), fieldType(declared, name)
				must.True(t, listed == want || listed == "[]struct{", "%s.%s is documented as %q, and is %q", alias.Name, name, listed, want)
			}
		}
	}
	must.True(t, aliases > 0, "the test found the aliases")
}
