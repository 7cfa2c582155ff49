package compat

import (
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// merger copies a module's exported names, and the types behind them, into one package.
//
// apidiff compares a type of another package by its path and name alone. It would miss a
// field lost behind an alias such as edge.Limits, and object to an internal package that has
// only moved. Within one package it compares by structure, and lets unexported types be renamed.
type merger struct {
	module string
	into   *types.Package
	copies map[*types.Named]*types.Named
}

// name is exported only if a program outside the module can write it.
func (m merger) name(object types.Object) string {
	name := strings.TrimPrefix(object.Pkg().Path(), m.module) + "." + object.Name()
	if object.Exported() && !isInternal(object.Pkg().Path()) {
		return "Go " + name
	}
	return name
}

func (m merger) add(p *types.Package) {
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		name, t := m.name(object), m.copy(object.Type())
		switch original := object.(type) {
		case *types.Const:
			object = types.NewConst(token.NoPos, m.into, name, t, original.Val())
		case *types.Var:
			object = types.NewVar(token.NoPos, m.into, name, t)
		case *types.Func:
			object = types.NewFunc(token.NoPos, m.into, name, t.(*types.Signature))
		case *types.TypeName:
			object = types.NewTypeName(token.NoPos, m.into, name, t)
			if named, ok := t.(*types.Named); ok && named.Obj().Name() == name {
				object = named.Obj()
			}
		}
		m.into.Scope().Insert(object)
	}
}

func (m merger) copy(t types.Type) types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return m.named(t)
	case *types.Pointer:
		return types.NewPointer(m.copy(t.Elem()))
	case *types.Slice:
		return types.NewSlice(m.copy(t.Elem()))
	case *types.Array:
		return types.NewArray(m.copy(t.Elem()), t.Len())
	case *types.Map:
		return types.NewMap(m.copy(t.Key()), m.copy(t.Elem()))
	case *types.Chan:
		return types.NewChan(t.Dir(), m.copy(t.Elem()))
	case *types.Signature:
		return m.signature(nil, t)
	case *types.Struct:
		var fields []*types.Var
		var tags []string
		for i := range t.NumFields() {
			f := t.Field(i)
			fields, tags = append(fields, types.NewField(token.NoPos, m.into, f.Name(), m.copy(f.Type()), f.Embedded())), append(tags, t.Tag(i))
		}
		return types.NewStruct(fields, tags)
	case *types.Interface:
		var methods []*types.Func
		for method := range t.Methods() {
			methods = append(methods, m.method(nil, method))
		}
		return types.NewInterfaceType(methods, nil).Complete()
	default:
		return t
	}
}

// named leaves alone the types of other modules, and generic ones, which are then compared by name.
func (m merger) named(t *types.Named) types.Type {
	if t.TypeArgs().Len() > 0 {
		var arguments []types.Type
		for argument := range t.TypeArgs().Types() {
			arguments = append(arguments, m.copy(argument))
		}
		instance, _ := types.Instantiate(nil, t.Origin(), arguments, false) // Only validation can fail.
		return instance
	}
	if p := t.Obj().Pkg(); p == nil || !strings.HasPrefix(p.Path(), m.module) || t.TypeParams().Len() > 0 {
		return t
	}
	if m.copies[t] == nil {
		c := types.NewNamed(types.NewTypeName(token.NoPos, m.into, m.name(t.Obj()), nil), nil, nil)
		m.copies[t] = c
		c.SetUnderlying(m.copy(t.Underlying()))
		for method := range t.Methods() {
			c.AddMethod(m.method(types.NewParam(token.NoPos, m.into, "", m.copy(method.Signature().Recv().Type())), method))
		}
	}
	return m.copies[t]
}

func (m merger) method(receiver *types.Var, f *types.Func) *types.Func {
	return types.NewFunc(token.NoPos, m.into, f.Name(), m.signature(receiver, f.Signature()))
}

func (m merger) signature(receiver *types.Var, s *types.Signature) *types.Signature {
	if s.TypeParams().Len() > 0 {
		return s
	}
	tuple := func(original *types.Tuple) *types.Tuple {
		var copies []*types.Var
		for v := range original.Variables() {
			copies = append(copies, types.NewParam(token.NoPos, m.into, "", m.copy(v.Type())))
		}
		return types.NewTuple(copies...)
	}
	return types.NewSignatureType(receiver, nil, nil, tuple(s.Params()), tuple(s.Results()), s.Variadic())
}

// sampleAPI loads a small module, after replacing text in its paths and files.
func sampleAPI(t *testing.T, oldnew ...string) *types.Package {
	dir, edit := t.TempDir(), strings.NewReplacer(oldnew...)
	for path, text := range map[string]string{
		"go.mod": "module example.org/m\ngo 1.26",
		"edge/edge.go": `package edge
			import "example.org/m/edge/internal/proxy"
			type Upstream = proxy.Settings
			type Ban struct { Reason string ` + "`json:\"reason\"`" + ` }
			const Route = "GET /v1/bans"
			func Open(u Upstream) error { return nil }`,
		"edge/internal/proxy/proxy.go": `package proxy
			type Settings struct { Timeout int; Caps Caps; hidden bool }
			type Caps struct { Widest int }
			func (s *Settings) Check() {}
			func Unreachable() {}`,
	} {
		path = filepath.Join(dir, edit.Replace(path))
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, []byte(edit.Replace(text)), 0o644))
	}
	return tree(dir).api(t)
}

func TestAPIComparison(t *testing.T) {
	old := sampleAPI(t)
	for name, c := range map[string]struct {
		edit []string
		want string
	}{
		"an internal package moves":       {edit: []string{"proxy", "upstream", "Settings", "Config", "Unreachable", "other", "hidden", "private"}},
		"a field is added":                {edit: []string{"Widest int", "Widest, Longest int"}},
		"a function goes":                 {[]string{"Open", "open"}, "edge.Open: removed"},
		"a signature changes":             {[]string{"u Upstream", "u *Upstream"}, "edge.Open: changed"},
		"a constant changes":              {[]string{"/v1/", "/v2/"}, "edge.Route: value changed"},
		"a field goes behind an alias":    {[]string{"proxy", "upstream", "Timeout", "Wait"}, "Timeout: removed"},
		"a method goes behind an alias":   {[]string{"Check", "check"}, "Check: removed"},
		"a nested field changes its type": {[]string{"Widest int", "Widest uint"}, "Widest: changed"},
		"a JSON key changes":              {[]string{`"reason"`, `"why"`}, "JSON key reason of Go edge.Ban is gone"},
		"a JSON key becomes optional":     {[]string{`"reason"`, `"reason,omitzero"`}, "always has reason is gone"},
	} {
		t.Run(name, func(t *testing.T) {
			next := sampleAPI(t, c.edit...)
			got := strings.Join(append(incompatibilities(old, next), jsonFields(old).lostIn(jsonFields(next))...), "\n")
			if !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
