// Package stockdir reads the data directory of a stock Hashiverse server. It writes nothing there.
package stockdir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/peer"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

const (
	bundlesDir, databaseDir = "post_bundles", "database"
	// maxDatabaseFile is well over the size at which fjall starts a new file.
	maxDatabaseFile = 1 << 30
)

// Dir is what one server's folder holds.
type Dir struct {
	Bundles  []string       // the paths of the sound ones
	Damaged  []error        // one for each of the others
	Identity *peer.Identity // nil if it was not found
}

// Read checks every bundle under a server's --base-path, or under one numbered folder in it.
func Read(ctx context.Context, path string, rules wire.Rules) (*Dir, error) {
	root, err := findServer(path)
	if err != nil {
		return nil, err
	}
	d := new(Dir)
	var signer post.BundleHeader // the newest
	err = filepath.WalkDir(filepath.Join(root, bundlesDir)+"/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(path, ".tmp") {
			return cmp.Or(err, ctx.Err())
		}
		encoded, err := readRegular(path, rpc.MaxResponsePayload)
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
		var b *post.Bundle
		if err == nil {
			b, err = Parse(encoded, rules)
		}
		if err == nil && b.Location.String() != entry.Name() {
			err = errors.New("its name is not its bucket's id")
		}
		if err != nil {
			d.Damaged = append(d.Damaged, fmt.Errorf("%s: %w", path, err))
			return nil
		}
		if d.Bundles = append(d.Bundles, path); b.Time > signer.Time {
			signer = b.BundleHeader
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	d.Identity, err = findIdentity(filepath.Join(root, databaseDir), signer.Peer, rules)
	return d, err
}

func findServer(path string) (string, error) {
	if _, err := os.ReadDir(path); err != nil {
		return "", err
	}
	isServer := func(dir string) bool {
		info, err := os.Stat(filepath.Join(dir, bundlesDir))
		return err == nil && info.IsDir()
	}
	if filepath.Base(path) == bundlesDir {
		return filepath.Dir(filepath.Clean(path)), nil
	}
	if isServer(path) {
		return path, nil
	}
	var found []string
	for n := 1; n <= 256; n++ {
		if dir := filepath.Join(path, strconv.Itoa(n)); isServer(dir) {
			found = append(found, dir)
		}
	}
	switch len(found) {
	case 0:
		return "", fmt.Errorf("%s is not a stock server's directory: neither it nor a numbered folder in it has %s", path, bundlesDir)
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("%s holds %d servers: name one of %s", path, len(found), strings.Join(found, ", "))
}

func readRegular(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("not a plain file of up to %d MiB", limit>>20)
	}
	return os.ReadFile(path)
}

// Cut parts a bundle from what follows it.
func Cut(encoded []byte) (bundle, rest []byte) {
	r := wire.NewReader(encoded)
	r.Version()
	header, body, content := r.Uint(8), r.Uint(8), r.Rest()
	if size := uint64(len(content)); header > size || body > size-header {
		return encoded, nil
	}
	rest = content[header+body:]
	return encoded[:len(encoded)-len(rest)], rest
}

// Parse checks all of a bundle that can be checked without its timeline: its signature, and its posts' hashes.
func Parse(encoded []byte, rules wire.Rules) (*post.Bundle, error) {
	b, err := post.ParseBundle(encoded)
	if err != nil {
		return nil, err
	}
	if err := b.BundleHeader.Verify(rules, bucket.Location{ID: b.Location}, time.Now()); err != nil {
		return nil, err
	}
	for i, encoded := range b.Posts {
		if sealed, err := post.Parse(encoded); err != nil || sealed.ID != b.IDs[i] {
			return nil, cmp.Or(err, errors.New("a post is not the one that its bundle lists"))
		}
	}
	return b, nil
}

// findIdentity searches the database's files without knowing their format. That is
// sound because an identity proves itself: its private key yields the public one, and
// its work the id. Keys do not compress, so they lie there whole.
func findIdentity(database string, signer peer.Record, rules wire.Rules) (found *peer.Identity, err error) {
	err = filepath.WalkDir(database, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := readRegular(path, maxDatabaseFile)
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
		if found = identityIn(content, signer, rules); found != nil {
			return fs.SkipAll
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return found, err
}

func identityIn(content []byte, signer peer.Record, rules wire.Rules) *peer.Identity {
	// The bundles give all but the private key, which comes just before the public one.
	public := slices.Concat(signer.Key[:], signer.Commitment[:], signer.Identity.Append(nil), []byte{signer.Identity.Bits}, signer.ID[:])
	mark, candidate := signer.Key[:], func(at int) []byte { return slices.Concat(content[max(0, at-32):at], public) }
	if signer.ID == (wire.Hash{}) {
		mark = []byte("server_id")
		candidate = func(at int) []byte {
			return content[at+len(mark) : min(len(content), at+len(mark)+peer.StockIdentitySize)]
		}
	}
	for from := 0; ; {
		i := bytes.Index(content[from:], mark)
		if i < 0 {
			return nil
		}
		if own, err := peer.ParseStockIdentity(candidate(from+i), rules.IdentityBits); err == nil {
			return own
		}
		from += i + 1
	}
}
