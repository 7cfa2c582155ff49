package detect

import (
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// JournalMatches returns journalctl's arguments for the entries of a service.
func (s Spec) JournalMatches() []string {
	matches := []string{"_SYSTEMD_UNIT=" + s.unit(), "+", "CONTAINER_NAME=" + s.Service, "+", "SYSLOG_IDENTIFIER=" + s.Service}
	for _, match := range builtins[s.Detector].journal {
		matches = append(matches, "+", match)
	}
	return matches
}

func (s Spec) unit() string { return s.Service + ".service" }

func journalEntry(line string) (e entry) {
	e.uid = lastSystemUID + 1
	gjson.Parse(line).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "__CURSOR":
			e.cursor = value.Str
		case "__REALTIME_TIMESTAMP":
			e.at = plausible(time.UnixMicro(value.Int()))
		case "_UID":
			e.uid = value.Uint()
		case "_SYSTEMD_UNIT":
			e.unit = value.Str
		case "_PID":
			e.pid = value.Str
		case "CONTAINER_NAME":
			e.contained = true
		case "SYSLOG_IDENTIFIER":
			e.program = value.Str
		case "MESSAGE":
			if e.message = value.Str; value.IsArray() {
				// What is not UTF-8 comes as a list of bytes.
				var raw []byte
				value.ForEach(func(_, b gjson.Result) bool { raw = append(raw, byte(b.Uint())); return true })
				e.message = string(raw)
			}
		}
		return true
	})
	e.message = strings.TrimRight(e.message, "\r\n")
	if e.contained {
		// The entry is the runtime's, and holds a line as the server wrote it.
		inner := splitSyslog(e.message)
		inner.cursor, inner.at, inner.uid, inner.unit = e.cursor, e.at, e.uid, e.unit
		return inner
	}
	e.line = e.program + "[" + e.pid + "]: " + e.message
	return e
}
