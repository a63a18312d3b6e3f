package harness_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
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
		types := packageDoc(pkg).Types
		declared := types[slices.IndexFunc(types, func(t *doc.Type) bool { return t.Name == target.Sel.Name })]
		for _, name := range members(declared) {
			shown := slices.Contains(members(alias), name) || regexp.MustCompile(`\b`+name+`\b`).MatchString(alias.Doc)
			must.True(t, shown, "the documentation of %s shows %s", alias.Name, name)
		}
	}
	must.True(t, aliases > 0, "the test found the aliases")
}
