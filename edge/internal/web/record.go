package web

// A TLS record's header ends with two bytes of length.
const recordHeader = 5

// recordPosition is how much of a TLS record has come. crypto/tls does not tell.
type recordPosition struct{ headerRead, bodyLeft int }

func (r *recordPosition) unfinished() bool { return r.headerRead > 0 }

func (r *recordPosition) advance(p []byte) {
	for len(p) > 0 {
		n := 1
		if r.headerRead == recordHeader {
			n = min(r.bodyLeft, len(p))
			r.bodyLeft -= n
		} else if r.headerRead++; r.headerRead > recordHeader-2 {
			r.bodyLeft = r.bodyLeft<<8 | int(p[0])
		}
		if p = p[n:]; r.headerRead == recordHeader && r.bodyLeft == 0 {
			r.headerRead = 0
		}
	}
}
