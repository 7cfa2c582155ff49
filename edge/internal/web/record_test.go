package web

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

// keyUpdate makes a client's first record after the handshake, since crypto/tls never begins an update itself.
func keyUpdate(t *testing.T, keyLog string) []byte {
	t.Helper()
	_, line, _ := strings.Cut(keyLog, "CLIENT_TRAFFIC_SECRET_0")
	secret, err := hex.DecodeString(strings.Fields(line)[1])
	check(t, err)
	derive := func(label string, size byte) []byte {
		key, err := hkdf.Expand(sha256.New, secret, string([]byte{0, size, byte(len(label))})+label+"\x00", int(size))
		check(t, err)
		return key
	}
	block, err := aes.NewCipher(derive("tls13 key", 16))
	check(t, err)
	gcm, err := cipher.NewGCM(block)
	check(t, err)
	update := []byte{24, 0, 0, 1, 0, handshakeType}
	header := []byte{23, 3, 3, 0, byte(len(update) + gcm.Overhead())}
	return append(header, gcm.Seal(nil, derive("tls13 iv", 12), update, header)...)
}

func TestAKeyUpdateIsSlowOnlyIfItIsLeftUnfinished(t *testing.T) {
	for withheld, offences := range [][]string{nil, {string(slowHeaders)}} {
		synctest.Test(t, func(t *testing.T) {
			r, keyLog := newRig(t, drain, nil), new(strings.Builder)
			conn := r.dial()
			session := tls.Client(conn, &tls.Config{InsecureSkipVerify: true, KeyLogWriter: keyLog})
			check(t, session.Handshake())
			if session.ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
				t.Skip("this CPU has no AES instructions, so another cipher was chosen")
			}
			synctest.Wait()
			record := keyUpdate(t, keyLog.String())
			r.send(conn, string(record[:len(record)-withheld]))
			r.endsWith(offences...)
		})
	}
}

// withSuffix adds to each write after the ClientHello.
type withSuffix struct {
	net.Conn
	suffix, next string
}

func (c *withSuffix) Write(p []byte) (int, error) {
	_, err := io.WriteString(c.Conn, string(p)+c.next)
	c.next = c.suffix
	return len(p), err
}

func TestAnUnfinishedRecordThatComesWithTheHandshakesEndIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, drain, nil)
		r.secure(&withSuffix{Conn: r.dial(), suffix: "\x17\x03\x03\x01\x00part"})
		r.endsWith(string(slowHeaders))
	})
}

func FuzzRecordPosition(f *testing.F) {
	f.Add([]byte("\x14\x03\x03\x00\x01\x01\x17\x03\x03\x00\x00\x17\x03\x03\x01\x02partial"), uint8(2))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		ends := map[int]bool{}
		for at := 0; at+recordHeader <= len(stream); ends[at] = true {
			at += recordHeader + int(binary.BigEndian.Uint16(stream[at+3:]))
		}
		position, at := recordPosition{}, 0
		for p := range slices.Chunk(stream, 1+int(piece)) {
			position.advance(p)
			if at += len(p); position.unfinished() == ends[at] {
				t.Fatalf("after %d bytes: %+v", at, position)
			}
		}
	})
}
