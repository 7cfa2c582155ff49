package service

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

const receiptFormat = 1

// receipt records what was added to the host, to tell it from the operator's work.
type receipt struct {
	Format int `json:"format"`
	// Files has the SHA-256 of each file as it was written.
	Files map[string]string `json:"files"`
	// Dirs were made in this order.
	Dirs        []string `json:"directories"`
	MadeAccount bool     `json:"made_account"`
}

// readReceipt gives an empty one for a host without the service.
func (h Host) readReceipt() (receipt, error) {
	r := receipt{Format: receiptFormat}
	text, err := os.ReadFile(h.Path(receiptPath))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, fmt.Errorf("read %s: %w", h.Path(receiptPath), err)
	}
	if r.Format > receiptFormat {
		return r, fmt.Errorf("%s has format %d, and this version reads only %d: use the hv-edge that wrote it", h.Path(receiptPath), r.Format, receiptFormat)
	}
	if r.Files == nil {
		r.Files = map[string]string{}
	}
	return r, nil
}

func checksum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// holds reports whether the file at path has this checksum.
func (h Host) holds(path, sum string) bool {
	content, err := os.ReadFile(h.Path(path))
	return err == nil && checksum(content) == sum
}
