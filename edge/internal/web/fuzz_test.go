package web

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/hv-edge/hv-edge/edge/internal/bans"
)

func FuzzVerdict(f *testing.F) {
	for _, seed := range []string{"paid", `BAN ; reason="a \"b\""`, "bad; reason*=utf-8''%1b%5b2J%0a", `x; reason="ban"`, "bad; reason"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		verdict, reason := parseVerdict(text)
		first, _, _ := strings.Cut(text[:min(len(text), longestVerdict)], ";")
		if verdict != "" && verdict != strings.ToLower(strings.TrimSpace(first)) {
			t.Errorf("the verdict is %q", verdict)
		}
		shown := bans.Cause{Rule: "bad request", Evidence: reason}.Reason()
		if !utf8.ValidString(shown) || utf8.RuneCountInString(shown) > bans.MaxReason || strings.ContainsFunc(shown, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("the reason is %q", shown)
		}
		// An upstream may put a client's words in a reason, and those must not undo the verdict.
		if verdict, _ := parseVerdict("ban; reason=" + strconv.Quote(text)); verdict != "ban" {
			t.Errorf("as a reason, it makes the verdict %q", verdict)
		}
	})
}

// However a stream is cut into reads, the same frames are found.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x00\x00\x02\x01\x04\x00\x00\x00\x01ab\x00\x00\x00\x04\x01\x00\x00\x00\x00\x00"), uint8(2))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		for _, scanner := range []frameScanner{tlsRecords(), http2Frames()} {
			var want, got []string
			rest := stream
			for len(rest) >= scanner.headerSize && len(rest) >= scanner.headerSize+scanner.payloadSize(rest) {
				size := scanner.headerSize + scanner.payloadSize(rest)
				want, rest = append(want, string(rest[:min(size, len(scanner.start))])), rest[size:]
			}
			for read := range slices.Chunk(stream, 1+int(piece)) {
				scanner.feed(read, func(start []byte) { got = append(got, string(start)) })
			}
			if !slices.Equal(got, want) || scanner.midFrame() != (len(rest) > 0) {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}
