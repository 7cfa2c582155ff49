package install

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
func (t Target) readReceipt() (receipt, error) {
	r := receipt{Format: receiptFormat}
	text, err := os.ReadFile(t.Path(receiptPath))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, fmt.Errorf("read %s: %w", t.Path(receiptPath), err)
	}
	if r.Format > receiptFormat {
		return r, fmt.Errorf("%s has format %d, and this version reads only %d: use the hv-edge that wrote it", t.Path(receiptPath), r.Format, receiptFormat)
	}
	if r.Files == nil {
		r.Files = map[string]string{}
	}
	return r, nil
}

func checksum(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

// hasChecksum reports whether the file at path has this checksum.
func (t Target) hasChecksum(path, sum string) bool {
	content, err := os.ReadFile(t.Path(path))
	return err == nil && checksum(content) == sum
}
