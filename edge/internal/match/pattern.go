package match

import (
	"slices"
	"strings"
)

// pattern is lower-case text in which * stands for any text.
type pattern struct {
	start string
	// rest has what follows each star.
	rest []string
}

func fold(text string) string { return strings.ToLower(text) }

func compile(text string) pattern {
	parts := strings.Split(fold(text), "*")
	return pattern{parts[0], parts[1:]}
}

func (p pattern) matches(text string) bool {
	if len(p.rest) == 0 {
		return text == p.start
	}
	text, found := strings.CutPrefix(text, p.start)
	last := len(p.rest) - 1
	for i := 0; found && i < last; i++ {
		_, text, found = strings.Cut(text, p.rest[i])
	}
	return found && strings.HasSuffix(text, p.rest[last])
}

type patterns []pattern

func compileAll(texts []string) (all patterns) {
	for _, text := range texts {
		all = append(all, compile(text))
	}
	return all
}

func (all patterns) matchAny(texts ...string) bool {
	return slices.ContainsFunc(all, func(p pattern) bool { return slices.ContainsFunc(texts, p.matches) })
}
