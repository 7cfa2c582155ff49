package message

import (
	"encoding/hex"
	"net/http"
	"net/url"
	"strings"
)

// parseTarget keeps the path as it was written in RawPath, even if it is no valid URL.
func parseTarget(method, target string) (*url.URL, error) {
	if strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
		return nil, malformed("the target holds a space or a control character")
	}
	u := new(url.URL)
	switch scheme, rest, absolute := strings.Cut(target, "://"); {
	case method == http.MethodConnect:
		return &url.URL{Host: target}, nil
	case strings.HasPrefix(target, "/"), target == "*" && method == http.MethodOptions:
	case absolute && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https")):
		end := strings.IndexAny(rest+"/", "/?")
		u.Scheme, u.Host, target = strings.ToLower(scheme), rest[:end], "/"+strings.TrimPrefix(rest[end:], "/")
	default:
		return nil, malformed("the target does not begin with a slash")
	}
	u.RawPath, u.RawQuery, u.ForceQuery = strings.Cut(target, "?")
	u.Path, u.ForceQuery = Unescape(u.RawPath), u.ForceQuery && u.RawQuery == ""
	// As net/url does, since handlers such as http.StripPrefix expect it.
	if u.RawPath == (&url.URL{Path: u.Path}).EscapedPath() {
		u.RawPath = ""
	}
	return u, nil
}

// Unescape decodes a path. It leaves a percent sign alone unless two hexadecimal digits follow it.
func Unescape(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	plain := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		if path[i] == '%' && i+2 < len(path) {
			if longer, err := hex.AppendDecode(plain, []byte(path[i+1:i+3])); err == nil {
				plain, i = longer, i+2
				continue
			}
		}
		plain = append(plain, path[i])
	}
	return string(plain)
}

// Target returns the path and query as the client wrote them, unless a handler has changed them since.
func Target(u *url.URL) string {
	path := u.RawPath
	if path == "" || Unescape(path) != u.Path {
		path = u.EscapedPath()
	}
	if u.ForceQuery || u.RawQuery != "" {
		return path + "?" + u.RawQuery
	}
	return path
}
