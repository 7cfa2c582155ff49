package message

import (
	"bufio"
	"net/http"
	"strconv"
)

// Errors of these writers stay in out until its Flush.

// WriteField writes one header line. Its name is capitalised, as some HTTP/1 software demands.
func WriteField(out *bufio.Writer, name, value string) {
	line := append(out.AvailableBuffer(), name...)
	for i, startsWord := 0, true; i < len(line); i++ {
		c := line[i]
		if startsWord && 'a' <= c && c <= 'z' || !startsWord && 'A' <= c && c <= 'Z' {
			line[i] ^= 'a' ^ 'A'
		}
		startsWord = c == '-'
	}
	_, _ = out.Write(append(append(append(line, ": "...), value...), "\r\n"...))
}

// WriteFields writes a header and the empty line after it.
func WriteFields(out *bufio.Writer, header Header) {
	for _, f := range header {
		WriteField(out, f.Name, f.Value)
	}
	_, _ = out.WriteString("\r\n")
}

// WriteStatus writes the first line of a response.
func WriteStatus(out *bufio.Writer, status int) {
	line := strconv.AppendInt(append(out.AvailableBuffer(), "HTTP/1.1 "...), int64(status), 10)
	_, _ = out.Write(append(append(append(line, ' '), http.StatusText(status)...), "\r\n"...))
}

// WriteChunk writes data as one chunk, unless it is empty.
func WriteChunk(out *bufio.Writer, data []byte) {
	if len(data) > 0 {
		_, _ = out.Write(append(strconv.AppendInt(out.AvailableBuffer(), int64(len(data)), 16), "\r\n"...))
		_, _ = out.Write(data)
		_, _ = out.WriteString("\r\n")
	}
}

// EndChunks writes the last chunk and the trailers.
func EndChunks(out *bufio.Writer, trailer Header) {
	_, _ = out.WriteString("0\r\n")
	WriteFields(out, trailer)
}
