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
	target = rawPath(target)
	literal := decode(target)
	if into = append(into, literal); !isOdd(literal) {
		return into
	}
	target, _, _ = strings.Cut(target, "#")
	// A parser of URLs resolves dots before it decodes, and takes what follows two slashes for a host.
	asURL := strings.ReplaceAll(target, `\`, "/")
	if strings.HasPrefix(asURL, "//") {
		_, rest, _ := strings.Cut(strings.TrimLeft(asURL, "/"), "/")
		asURL = "/" + rest
	}
	for _, reading := range []string{resolve(decode(target)), plainest(target), decode(resolveDots(target)), decode(resolveDots(asURL))} {
		if !slices.Contains(into, reading) {
			into = append(into, reading)
		}
	}
	return into
}

func rawPath(target string) string {
	if _, rest, absolute := strings.Cut(target, "://"); absolute && target[0] != '/' {
		target = rest[strings.IndexAny(rest+"/", "/?"):]
	}
	target, _, _ = strings.Cut(target, "?")
	if !strings.HasPrefix(target, "/") {
		target = "/" + target
	}
	return target
}

func decode(raw string) string { return fold(message.Unescape(raw)) }

// plainest also drops each segment's parameters, as Java's servers do, and takes a backslash for a slash, as Windows does.
func plainest(raw string) string {
	segments := strings.Split(strings.ReplaceAll(decode(raw), `\`, "/"), "/")
	for i := range segments {
		segments[i], _, _ = strings.Cut(segments[i], ";")
	}
	return resolve(strings.Join(segments, "/"))
}

// resolveDots keeps empty segments, and all escapes but those of dots.
func resolveDots(raw string) string {
	var kept []string
	for segment := range strings.SplitSeq(raw[1:], "/") {
		if dots := decode(segment); dots == ".." {
			kept = kept[:max(0, len(kept)-1)]
		} else if dots != "." {
			kept = append(kept, segment)
		}
	}
	return "/" + strings.Join(kept, "/")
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
	// What is left of it without its query could be any page.
	if text == "" || strings.ContainsAny(text, "?#") {
		return nil
	}
	if !strings.HasPrefix(text, "*") {
		text = plainest(rawPath(text))
	} else {
		text = decode(text)
	}
	if bare := strings.TrimSuffix(text, "/"); bare != "" && !strings.HasSuffix(text, "*") {
		return patterns{compile(bare), compile(bare + "/")}
	}
	return patterns{compile(text)}
}
