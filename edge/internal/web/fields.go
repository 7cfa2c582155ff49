package web

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/hv-edge/hv-edge/edge/internal/message"
)

// Both HTTP/2 and 3 count this much for each field, besides its name and value.
const fieldOverhead = 32

// lowerNames and statusTexts spare the usual response an allocation for each field.
var lowerNames, statusTexts = func() (names map[string]string, statuses [600]string) {
	names = map[string]string{}
	for name := range strings.FieldsSeq(`accept-ranges access-control-allow-origin age alt-svc cache-control content-encoding content-length
		content-security-policy content-type date etag expires last-modified link location referrer-policy server set-cookie
		strict-transport-security vary x-content-type-options x-frame-options`) {
		names[name], names[http.CanonicalHeaderKey(name)] = name, name
	}
	names["ETag"] = "etag"
	for status := range statuses {
		statuses[status] = strconv.Itoa(status)
	}
	return names, statuses
}()

// eachField gives a head, or with no status trailers, in the form of HTTP/2 and 3.
func eachField(status int, header message.Header, write func(name, value string)) {
	if status >= len(statusTexts) {
		write(":status", strconv.Itoa(status))
	} else if status != 0 {
		write(":status", statusTexts[status])
	}
	for _, f := range header {
		if name, usual := lowerNames[f.Name]; usual {
			write(name, f.Value)
		} else if !f.HopByHop() {
			write(strings.ToLower(f.Name), f.Value)
		}
	}
}
