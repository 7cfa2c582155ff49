package match

import (
	"slices"
	"strings"
	"testing"
)

func TestPathsAreReadAsAnUpstreamWould(t *testing.T) {
	for pattern, c := range map[string]struct{ matches, misses string }{
		"/login": {
			`/login //login /%6cogin /a/../login /./login /login/ /LOGIN /login?next=/x /login;jsessionid=1 /a/%2e%2e/login /a%2f..%2flogin ` +
				`/../login /a\..\login /a/..;/login /login#x https://example.org/login /login// /a%2fb/../login /login//.. //x/login`,
			`/ /logins /a/login /login/x /%256cogin /?/login * /login%`,
		},
		"/?author=*":      {``, `/ /?author=1`},
		"/api/session*":   {`/api/session /api/sessions/1 /api//session /api/session/../../x`, `/api /x/api/session`},
		"*.php":           {`/a.php /a/b.PHP?x /a.php;x`, `/a.phpx /a?.php`},
		"/*/admin/*.json": {`/a/admin/b.json /a/b/admin/c/d.json`, `/admin/b.json /a/admin/b`},
		"/caf%C3%A9/":     {`/café /caf%c3%a9/ /CAF%C3%89`, `/cafe`},
		"/":               {`/ // /a/.. https://example.org`, `/a`},
	} {
		set := NewSet([]Rule{{Paths: []string{pattern}}})
		for target := range strings.FieldsSeq(c.matches + " " + c.misses) {
			if got := set.Find(&Request{Target: target}) != nil; got != slices.Contains(strings.Fields(c.matches), target) {
				t.Errorf("%s matches %s: %v", pattern, target, got)
			}
		}
	}
}

func TestOnlyAPlainPathIsExempt(t *testing.T) {
	set := NewSet([]Rule{{Paths: []string{"/health*"}, Action: Exempt}})
	for target, want := range map[string]bool{"/health": true, "/health/.well": true, "/login/../health": false, "/health/../login": false, "/health/..;/login": false} {
		if got := set.Find(&Request{Target: target}) != nil; got != want {
			t.Errorf("%s is exempt: %v", target, got)
		}
	}
}

func TestEveryMatcherMustHold(t *testing.T) {
	set := NewSet([]Rule{
		{Sites: []string{"*.example.org"}, Methods: []string{"POST"}},
		{Sites: []string{"example.org"}},
		{UserAgents: []string{"GPTBot", ""}},
		{UserAgents: []string{"curl/*"}, Fingerprints: []string{"t13d*"}},
		Probes(),
	})
	for _, c := range []struct {
		request Request
		want    []int
	}{
		{Request{Host: "a.example.org", Method: "post", UserAgent: "x"}, []int{0}},
		{Request{Host: "www.example.org", SiteNames: []string{"example.org", "www.example.org"}, Method: "GET", UserAgent: "x"}, []int{1}},
		{Request{UserAgent: "Mozilla/5.0 (gptbot/1.2)"}, []int{2}},
		{Request{}, []int{2}},
		{Request{UserAgent: "curl/8", Fingerprint: "t13d1516h2_a_b"}, []int{3}},
		{Request{UserAgent: "not curl/8", Fingerprint: "t13d1516h2_a_b"}, nil},
		{Request{UserAgent: "x", Method: "GET", Target: "/.git/HEAD"}, []int{4}},
		{Request{UserAgent: "rclone", Method: "GET", Target: "/.git/HEAD", Credentials: true}, nil},
	} {
		if got := set.Find(&c.request); !slices.Equal(got, c.want) {
			t.Errorf("%+v matches %v, want %v", c.request, got, c.want)
		}
	}
}

func TestARequestThatMatchesNothingAllocatesNothing(t *testing.T) {
	set, request := NewSet([]Rule{Probes()}), &Request{Method: "GET", Target: "/photos/1?size=2"}
	if n := testing.AllocsPerRun(10, func() { set.Find(request) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzPaths(f *testing.F) {
	f.Add("/a*b", "/x/../a%2fb;c?d")
	f.Fuzz(func(t *testing.T, pattern, target string) {
		var want bool
		for _, path := range readings(nil, target) {
			want = want || pathPatterns(pattern).matchAny(path)
		}
		if got := NewSet([]Rule{{Paths: []string{pattern}}}).Find(&Request{Target: target}) != nil; got != want {
			t.Errorf("the index says %v, and the patterns %v", got, want)
		}
	})
}
