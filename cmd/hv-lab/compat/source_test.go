package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func TestGoAPI(t *testing.T) {
	old := release(t)
	t.Parallel()
	before, after := old.api(t), current.api(t)
	if before.Scope().Len() == 0 {
		t.Fatal("found no exported name in the release")
	}
	for _, change := range incompatibilities(before, after) {
		t.Error(change)
	}
	keeps(t, "JSON keys of exported types", jsonFields(before), jsonFields(after))
}

// A key that is left out when empty may not show in any output, so the source is read too.
func TestJSONKeysDeclaredByTheCommand(t *testing.T) {
	old := release(t)
	keeps(t, "JSON keys in cmd/hv-edge", old.jsonTags(t, "cmd/hv-edge"), current.jsonTags(t, "cmd/hv-edge", "edge/control"))
}

func incompatibilities(old, next *types.Package) (messages []string) {
	for _, change := range apidiff.Changes(old, next).Changes {
		if !change.Compatible {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

// api returns what the importable packages export, as one package.
func (dir tree) api(t *testing.T) *types.Package {
	t.Helper()
	load := func(mode packages.LoadMode, patterns ...string) []*packages.Package {
		loaded, err := packages.Load(&packages.Config{Dir: string(dir), Mode: mode | packages.NeedName, BuildFlags: []string{"-buildvcs=false"}}, patterns...)
		if check(t, err); packages.PrintErrors(loaded) > 0 {
			t.Fatalf("%s does not compile", dir)
		}
		return loaded
	}
	var paths []string
	for _, p := range load(packages.NeedFiles, "./...") {
		if p.Name != "main" && len(p.GoFiles) > 0 && !isInternal(p.PkgPath) {
			paths = append(paths, p.PkgPath)
		}
	}
	loaded := load(packages.NeedTypes|packages.NeedModule, paths...)
	m := merger{module: loaded[0].Module.Path + "/", into: types.NewPackage("api", "api"), copies: map[*types.Named]*types.Named{}}
	for _, p := range loaded {
		m.add(p.Types)
	}
	return m.into
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// jsonFields lists the keys of the exported structs, since apidiff ignores tags.
func jsonFields(api *types.Package) names {
	found := names{}
	for _, name := range api.Scope().Names() {
		object := api.Scope().Lookup(name)
		if s, ok := object.Type().Underlying().(*types.Struct); ok {
			for i := range s.NumFields() {
				if key, options, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get("json"), ","); key != "" {
					found["JSON key "+key+" of "+name] = "the field " + s.Field(i).Name()
					if !strings.Contains(options, "omit") {
						found["the promise that "+name+" always has "+key] = ""
					}
				}
			}
		}
	}
	return found
}

// literals returns the string literals of the non-test Go files under dirs, struct tags included.
func (dir tree) literals(t *testing.T, dirs ...string) (found []string) {
	t.Helper()
	for _, under := range dirs {
		check(t, filepath.WalkDir(filepath.Join(string(dir), under), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value) // The parser has checked it.
					found = append(found, text)
				}
			}
			return nil
		}))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func (dir tree) jsonTags(t *testing.T, dirs ...string) names {
	found := names{}
	for _, text := range dir.literals(t, dirs...) {
		if key, _, _ := strings.Cut(reflect.StructTag(text).Get("json"), ","); key != "" {
			found["JSON key "+key] = ""
		}
	}
	return found
}
