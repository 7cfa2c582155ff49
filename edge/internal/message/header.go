package message

import (
	"iter"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Field is one line of a header. Its name may be in any case.
type Field struct{ Name, Value string }

// Is compares the field's name.
func (f Field) Is(name string) bool {
	return len(f.Name) == len(name) && strings.EqualFold(f.Name, name)
}

// HopByHop reports whether the field always describes one connection only.
func (f Field) HopByHop() bool {
	return f.Is("Connection") || f.Is("Keep-Alive") || f.Is("Proxy-Connection") || f.Is("Transfer-Encoding") || f.Is("Upgrade")
}

// Header holds valid fields, in the order in which they came. The readers and [Header.AddMap] check them, and the writers do not.
type Header []Field

// Lookup returns the first value of that name.
func (h Header) Lookup(name string) (value string, found bool) {
	for i := range h {
		if h[i].Is(name) {
			return h[i].Value, true
		}
	}
	return "", false
}

// Get is Lookup for a field that means nothing when it is empty.
func (h Header) Get(name string) string {
	value, _ := h.Lookup(name)
	return value
}

// Has reports whether there is such a field.
func (h Header) Has(name string) bool {
	_, found := h.Lookup(name)
	return found
}

// Values gives every value of that name.
func (h Header) Values(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range h {
			if h[i].Is(name) && !yield(h[i].Value) {
				return
			}
		}
	}
}

// HasToken reports whether a field that is a list holds token.
func (h Header) HasToken(name, token string) bool {
	for value := range h.Values(name) {
		if httpguts.HeaderValuesContainsToken([]string{value}, token) {
			return true
		}
	}
	return false
}

// Add appends a field that the caller knows to be valid.
func (h *Header) Add(name, value string) { *h = append(*h, Field{name, value}) }

// Set is Add in place of all fields of that name.
func (h *Header) Set(name, value string) {
	h.Delete(name)
	h.Add(name, value)
}

// Delete removes all fields of that name.
func (h *Header) Delete(name string) {
	if h.Has(name) {
		*h = slices.DeleteFunc(*h, func(f Field) bool { return f.Is(name) })
	}
}

// AddMap appends the fields of from that are valid.
func (h *Header) AddMap(from http.Header) {
	for name, values := range from {
		for _, value := range values {
			if httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) {
				h.Add(name, value)
			}
		}
	}
}

// CopyTo adds the fields to a map.
func (h Header) CopyTo(to http.Header) {
	for _, f := range h {
		to.Add(f.Name, f.Value)
	}
}
