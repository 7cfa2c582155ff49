package message

import (
	"encoding/hex"
	"net/http"
	"net/url"
	"strings"
)

// splitTarget returns the host, if the target names one, and the rest as it was written, even if that is no valid URL.
func splitTarget(method, target string) (host, rest string, _ error) {
	for i := range len(target) {
		if target[i] <= ' ' || target[i] == 0x7f {
			return "", "", malformed("the target holds a space or a control character")
		}
	}
	if method == http.MethodConnect {
		return target, "", nil
	} else if strings.HasPrefix(target, "/") || target == "*" && method == http.MethodOptions {
		return "", target, nil
	}
	scheme, rest, absolute := strings.Cut(target, "://")
	if !absolute || !strings.EqualFold(scheme, "http") && !strings.EqualFold(scheme, "https") {
		return "", "", malformed("the target does not begin with a slash")
	}
	end := strings.IndexAny(rest+"/", "/?")
	return rest[:end], "/" + strings.TrimPrefix(rest[end:], "/"), nil
}

// Path returns the decoded path.
func (r *Request) Path() string {
	path, _, _ := strings.Cut(r.Target, "?")
	return Unescape(path)
}

// URL gives the target to an http.Handler. RawPath keeps the path as it was written.
func (r *Request) URL() *url.URL {
	if r.Method == http.MethodConnect {
		return &url.URL{Host: r.RequestURI}
	}
	u := &url.URL{Path: r.Path()}
	if r.RequestURI != r.Target {
		scheme, _, _ := strings.Cut(r.RequestURI, ":")
		u.Scheme, u.Host = strings.ToLower(scheme), r.Host
	}
	u.RawPath, u.RawQuery, u.ForceQuery = strings.Cut(r.Target, "?")
	u.ForceQuery = u.ForceQuery && u.RawQuery == ""
	// As net/url does, since handlers such as http.StripPrefix expect it.
	if u.RawPath == (&url.URL{Path: u.Path}).EscapedPath() {
		u.RawPath = ""
	}
	return u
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
