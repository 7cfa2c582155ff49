package lists

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/hv-edge/hv-edge/edge/internal/cidr"
	"github.com/hv-edge/hv-edge/kernel/diskfile"
)

// A stored list is a line with the format's version, a line of JSON, the set, and a CRC-32 of all three.
const (
	formatVersion = 1
	firstLine     = "hv-edge list %d\n"
	suffix        = ".list"
)

var errNewer = errors.New("written by a newer hv-edge")

// store is a directory with one file for each list.
type store string

func (s store) path(name string) string { return filepath.Join(string(s), name+suffix) }

// load moves damaged files aside, and says so in damage.
func (s store) load() (lists []*List, damage, err error) {
	files, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, file := range files {
		name, isList := strings.CutSuffix(file.Name(), suffix)
		if !isList {
			continue
		}
		path := s.path(name)
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		switch l, err := decode(data); {
		case errors.Is(err, errNewer):
			return nil, nil, fmt.Errorf("%s: %w", path, err)
		case err != nil:
			damage = errors.Join(damage, fmt.Errorf("the stored list %s was unreadable (%w) and was moved to %s.damaged", name, err, path))
			if err := os.Rename(path, path+".damaged"); err != nil {
				return nil, nil, err
			}
		default:
			l.Name = name
			lists = append(lists, l)
		}
	}
	return lists, damage, nil
}

func encode(l *List) ([]byte, error) {
	header, err := json.Marshal(l)
	if err != nil {
		return nil, err
	}
	data := l.Set.AppendTo(fmt.Appendf(nil, firstLine+"%s\n", formatVersion, header))
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), nil
}

func decode(data []byte) (l *List, err error) {
	var version int
	if _, err := fmt.Fscanf(bytes.NewReader(data), firstLine, &version); err != nil {
		return nil, errors.New("no format version")
	}
	if version > formatVersion {
		return nil, fmt.Errorf("%w: it has format %d, and this one reads up to %d", errNewer, version, formatVersion)
	}
	body := data[:len(data)-crc32.Size]
	parts := bytes.SplitN(body, []byte("\n"), 3)
	if len(parts) < 3 || crc32.ChecksumIEEE(body) != binary.BigEndian.Uint32(data[len(body):]) {
		return nil, errors.New("wrong checksum")
	}
	l = new(List)
	if err := json.Unmarshal(parts[1], l); err != nil {
		return nil, err
	}
	l.Set, err = cidr.DecodeSet(parts[2])
	return l, err
}

// save replaces a list's file in one step. It is on disk on return.
func (s store) save(l *List) error {
	data, err := encode(l)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	return diskfile.Replace(s.path(l.Name), data, 0o600)
}

func (s store) remove(name string) error {
	if err := os.Remove(s.path(name)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return diskfile.SyncDir(string(s))
}
