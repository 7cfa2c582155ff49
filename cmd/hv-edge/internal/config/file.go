package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 1 << 20
	maxKeys      = 20_000
)

// assignment is one key and its value, from the file or a flag.
type assignment struct {
	path    []string
	literal literal
	// place is "FILE:LINE: ", if there is a file.
	place  string
	isFlag bool
	// isTable marks a heading, which has no value.
	isTable bool
	// inArray marks a [[heading]], and the keys under it.
	inArray bool
}

// literal is a value as it was written: text, or the items of a list.
type literal struct {
	text   string
	items  []literal
	isList bool
	// dir is what a relative path is relative to.
	dir string
}

// FlagError is a mistake on the command line, as opposed to one in the file.
type FlagError struct{ error }

func (f Flag) assignment() assignment {
	a := assignment{path: []string{f.Key}, isFlag: true, literal: literal{isList: len(f.Values) != 1}}
	for _, text := range f.Values {
		a.literal.text = text
		a.literal.items = append(a.literal.items, literal{text: text})
	}
	return a
}

// locate adds where the mistake was made.
func (a assignment) locate(err error) error {
	if a.isFlag {
		return FlagError{fmt.Errorf("--%s: %w", strings.ReplaceAll(a.path[0], "_", "-"), err)}
	}
	return fmt.Errorf("%s%.80s: %w", a.place, strings.Join(a.path, "."), err)
}

func readFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: larger than %d MiB; long lists go in a list file", path, maxFileBytes>>20)
	}
	return text, nil
}

// reader flattens a TOML document into assignments.
type reader struct {
	path, dir string
	parser    unstable.Parser
	found     []assignment
	// So many lines lie before the offset of the last key.
	lines, offset int
	// inArray is that of the last heading.
	inArray bool
}

func (r *reader) read(text []byte) ([]assignment, error) {
	r.parser.Reset(text)
	var table []string
	for len(r.found) <= maxKeys && r.parser.NextExpression() {
		if expression := r.parser.Expression(); expression.Kind == unstable.KeyValue {
			r.keyValue(table, expression)
		} else {
			table, r.inArray = keyOf(expression), expression.Kind == unstable.ArrayTable
			r.found = append(r.found, assignment{path: table, place: r.placeOf(expression), isTable: true, inArray: r.inArray})
		}
	}
	if len(r.found) > maxKeys {
		return nil, fmt.Errorf("%s: more than %d keys", r.path, maxKeys)
	}
	// The decoder enforces TOML's rules, which the walk above does not, but it keeps no line numbers.
	err := toml.Unmarshal(text, new(struct{}))
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("%s%w", r.place(line), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", r.path, err)
	}
	return r.found, nil
}

func (r *reader) place(line int) string {
	if r.path == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d: ", r.path, line)
}

func (r *reader) keyValue(table []string, n *unstable.Node) {
	path := slices.Concat(table, keyOf(n))
	if n.Value().Kind == unstable.InlineTable {
		r.found = append(r.found, assignment{path: path, place: r.placeOf(n), isTable: true, inArray: r.inArray})
		for inner := n.Value().Children(); inner.Next() && len(r.found) <= maxKeys; {
			r.keyValue(path, inner.Node())
		}
		return
	}
	r.found = append(r.found, assignment{path: path, literal: r.literal(n.Value()), place: r.placeOf(n), inArray: r.inArray})
}

func (r *reader) placeOf(n *unstable.Node) string {
	key := n.Key()
	key.Next()
	offset := int(key.Node().Raw.Offset)
	r.lines, r.offset = r.lines+bytes.Count(r.parser.Data()[r.offset:offset], []byte("\n")), offset
	return r.place(r.lines + 1)
}

func (r *reader) literal(n *unstable.Node) literal {
	l := literal{text: string(n.Data), isList: n.Kind == unstable.Array, dir: r.dir}
	for items := n.Children(); l.isList && items.Next(); {
		l.items = append(l.items, r.literal(items.Node()))
	}
	return l
}

func keyOf(n *unstable.Node) (key []string) {
	for parts := n.Key(); parts.Next(); {
		key = append(key, string(parts.Node().Data))
	}
	return key
}
