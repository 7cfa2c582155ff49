package match

import (
	"path"
	"slices"
	"strings"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// readings appends the ways in which servers understand the path of a target, in lower case. The first is the
// path as it stands, but decoded. There are no others unless the path is written in an odd way.
func readings(into []string, target string) []string {
	if _, rest, absolute := strings.Cut(target, "://"); absolute && target[0] != '/' {
		target = rest[strings.IndexAny(rest+"/", "/?"):]
	}
	target, _, _ = strings.Cut(target, "?")
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	literal := fold(message.Unescape(target))
	if into = append(into, literal); !isOdd(literal) {
		return into
	}
	target, _, _ = strings.Cut(target, "#")
	decoded := fold(message.Unescape(target))
	// Java's servers drop a segment's parameters, and Windows takes a backslash for a slash.
	segments := strings.Split(strings.ReplaceAll(decoded, `\`, "/"), "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	for _, reading := range []string{resolve(decoded), resolve(strings.Join(segments, "/"))} {
		if !slices.Contains(into, reading) {
			into = append(into, reading)
		}
	}
	return into
}

func isOdd(decoded string) bool {
	for i := 1; i < len(decoded); i++ {
		if c := decoded[i]; c == ';' || c == '\\' || c == '#' || decoded[i-1] == '/' && (c == '/' || c == '.') {
			return true
		}
	}
	return false
}

// resolve keeps a final slash.
func resolve(decoded string) string {
	clean := path.Clean(decoded)
	if clean != "/" && strings.HasSuffix(decoded, "/") {
		return clean + "/"
	}
	return clean
}

// pathPatterns reads a path in a rule as a request's is read. It matches with or without a final slash.
func pathPatterns(text string) patterns {
	if !strings.HasPrefix(text, "*") {
		all := readings(nil, text)
		text = all[len(all)-1]
	}
	if bare := strings.TrimSuffix(text, "/"); bare != "" && !strings.HasSuffix(text, "*") {
		return patterns{compile(bare), compile(bare + "/")}
	}
	return patterns{compile(text)}
}
