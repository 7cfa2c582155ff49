package wire

import (
	"encoding/hex"
	"strconv"
)

// These write the JSON that every read carries, for which encoding/json would
// cost as much as the signature. Each takes the text that precedes its value.

// AppendHex appends a JSON string of hex digits.
func AppendHex(b []byte, before string, value []byte) []byte {
	return append(hex.AppendEncode(append(append(b, before...), '"'), value), '"')
}

// AppendInt appends a JSON number.
func AppendInt[N ~int64 | ~uint32 | ~uint8](b []byte, before string, value N) []byte {
	return strconv.AppendInt(append(b, before...), int64(value), 10)
}

// AppendList appends a JSON list. It gives appendItem the text that precedes each item.
func AppendList[T any](b []byte, before string, items []T, appendItem func(b []byte, before string, item T) []byte) []byte {
	b, before = append(append(b, before...), '['), ""
	for _, item := range items {
		b, before = appendItem(b, before, item), ","
	}
	return append(b, ']')
}
