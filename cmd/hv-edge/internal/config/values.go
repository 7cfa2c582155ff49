package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/cmd/hv-edge/internal/units"
)

// value binds a key to a field.
type value struct {
	set func(literal) error
	// show writes the field in a form that is both TOML and JSON.
	show func() string
}

// kind is how one type of value is read and written.
type kind[T any] struct {
	parse func(literal) (T, error)
	show  func(T) string
}

func (k kind[T]) one(l literal) (zero T, err error) {
	if l.isList {
		return zero, errors.New("expected one value, not a list")
	}
	return k.parse(l)
}

func (k kind[T]) at(field *T) value {
	return value{
		set: func(l literal) error {
			parsed, err := k.one(l)
			if err == nil {
				*field = parsed
			}
			return err
		},
		show: func() string { return k.show(*field) },
	}
}

// listAt takes a lone value as a list of one.
func (k kind[T]) listAt(field *[]T) value {
	return value{
		set: func(l literal) (err error) {
			items := l.items
			if !l.isList {
				items = []literal{l}
			}
			parsed := make([]T, len(items))
			for i, item := range items {
				if parsed[i], err = k.one(item); err != nil {
					return err
				}
			}
			*field = parsed
			return nil
		},
		show: func() string {
			shown := make([]string, len(*field))
			for i, item := range *field {
				shown[i] = k.show(item)
			}
			return "[" + strings.Join(shown, ", ") + "]"
		},
	}
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // A string always marshals.
	return string(quoted)
}

func text[T fmt.Stringer](parse func(string) (T, error)) kind[T] {
	return kind[T]{
		parse: func(l literal) (T, error) { return parse(strings.TrimSpace(l.text)) },
		show:  func(v T) string { return quote(v.String()) },
	}
}

func checkedString(parse func(string) (string, error)) kind[string] {
	return kind[string]{parse: func(l literal) (string, error) { return parse(strings.TrimSpace(l.text)) }, show: quote}
}

func integer[T int | uint16](least, most T) kind[T] {
	return kind[T]{
		parse: func(l literal) (T, error) {
			n, err := strconv.ParseInt(strings.ReplaceAll(l.text, "_", ""), 10, 64)
			if err != nil || n < int64(least) || n > int64(most) {
				return 0, fmt.Errorf("%.40q is not a whole number from %d to %d", l.text, least, most)
			}
			return T(n), nil
		},
		show: func(n T) string { return strconv.Itoa(int(n)) },
	}
}

func number(least, most float64) kind[float64] {
	return kind[float64]{
		parse: func(l literal) (float64, error) {
			if n, err := strconv.ParseFloat(l.text, 64); err == nil && n >= least && n <= most {
				return n, nil
			}
			return 0, fmt.Errorf("%.40q is not a number from %g to %g", l.text, least, most)
		},
		show: func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) },
	}
}

func duration(least time.Duration) kind[time.Duration] {
	return kind[time.Duration]{
		parse: func(l literal) (time.Duration, error) {
			d, err := units.ParseDuration(l.text)
			if err == nil && d < least {
				err = fmt.Errorf("%q is shorter than the minimum, %s", l.text, units.Exact(least))
			}
			return d, err
		},
		show: func(d time.Duration) string { return quote(units.Exact(d)) },
	}
}

func choice[T ~string](options ...T) kind[T] {
	return kind[T]{
		parse: func(l literal) (T, error) {
			if chosen := T(strings.ToLower(strings.TrimSpace(l.text))); slices.Contains(options, chosen) {
				return chosen, nil
			}
			return "", fmt.Errorf("%.40q is not one of %q", l.text, options)
		},
		show: func(v T) string { return quote(string(v)) },
	}
}

// either is true for the second word.
func either(first, second string) kind[bool] {
	return kind[bool]{
		parse: func(l literal) (bool, error) {
			chosen, err := choice(first, second).parse(l)
			return chosen == second, err
		},
		show: func(isSecond bool) string { return quote(map[bool]string{false: first, true: second}[isSecond]) },
	}
}

var (
	anyString = checkedString(func(text string) (string, error) { return text, nil })
	boolean   = kind[bool]{
		parse: func(l literal) (bool, error) {
			if l.text != "true" && l.text != "false" {
				return false, fmt.Errorf("%.40q is not true or false", l.text)
			}
			return l.text == "true", nil
		},
		show: strconv.FormatBool,
	}
	path = kind[string]{
		parse: func(l literal) (string, error) {
			if l.text == "" || filepath.IsAbs(l.text) {
				return l.text, nil
			}
			return filepath.Join(l.dir, l.text), nil
		},
		show: quote,
	}
)
