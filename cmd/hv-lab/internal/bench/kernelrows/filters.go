package kernelrows

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/hv-edge/hv-edge/bpf/bpftest"
	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
)

const (
	xdpFilter = "xdp-filter"
	// xdpFilterObject has all features, and passes what it has no rule for.
	xdpFilterObject = "/usr/lib/*/bpf/xdpfilt_alw_all.o"
	// matchSource is the flag of "xdp-filter ip --mode src".
	matchSource = 1
)

// filter is a loaded XDP program.
type filter struct {
	name    string
	program *ebpf.Program
	// frags marks an xdp.frags program.
	frags bool
	maps  map[string]*ebpf.Map
	// count returns how many frames it has given this verdict. It is nil if the program keeps no count.
	count func(verdict uint32) (uint64, error)
}

func (f *filter) close() {
	f.program.Close()
	for _, m := range f.maps {
		m.Close()
	}
}

// sumOverCPUs adds up one 64-bit word of an entry in a per-CPU array.
func sumOverCPUs(array *ebpf.Map, key uint32, word int) (sum uint64, err error) {
	var values [][]byte
	err = array.Lookup(key, &values)
	for _, value := range values {
		sum += binary.NativeEndian.Uint64(value[8*word:])
	}
	return sum, err
}

// withDaemon starts hv-edge with a stored list of that many sources, and hands over the program that it attached.
func withDaemon(binary string, f family, bans int, do func(*lab.Lab, *filter) error) error {
	return inLab(binary, func(l *lab.Lab) error {
		a, err := startDaemon(l, `backend = "xdp"`)
		if err != nil {
			return err
		}
		if bans > 0 {
			if err := storeList(l, a, f, bans); err != nil {
				return err
			}
		}
		attached, err := attachedFilter(l)
		if err != nil {
			return err
		}
		defer attached.close()
		return do(l, attached)
	})
}

// storeList restarts the daemon afterwards, which sizes its tables for the list.
func storeList(l *lab.Lab, a *lab.Appliance, f family, size int) error {
	length := "/32"
	if f == ipv6 {
		length = "/64"
	}
	path, err := save(l, "list", f.list(size, "", length))
	if err != nil {
		return err
	}
	if _, err := a.Run("lists", "import", path, "--name", "list", "--once"); err != nil {
		return err
	}
	return errors.Join(a.Stop(), a.Start())
}

func attachedFilter(l *lab.Lab) (*filter, error) {
	f := &filter{name: ours, maps: map[string]*ebpf.Map{}}
	err := l.Host.Do(func() error {
		link, err := netlink.LinkByName(linkName)
		if err != nil {
			return err
		}
		f.program, err = ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("find the daemon's XDP program: %w", err)
	}
	if err := f.openMaps(); err != nil {
		f.close()
		return nil, fmt.Errorf("open the daemon's maps: %w", err)
	}
	f.frags = true
	f.count = func(verdict uint32) (uint64, error) {
		return sumOverCPUs(f.maps["counters"], 0, slices.Index([]uint32{bpftest.Pass, bpftest.Drop}, verdict))
	}
	return f, nil
}

func (f *filter) openMaps() error {
	program, err := f.program.Info()
	if err != nil {
		return err
	}
	ids, _ := program.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return err
		}
		info, err := m.Info()
		if err != nil {
			return errors.Join(err, m.Close())
		}
		f.maps[info.Name] = m
	}
	return nil
}

// loadXDPFilter loads Debian's program, with that many sources in the family's map, which is enlarged to hold them.
func loadXDPFilter(f family, bans int) (*filter, error) {
	paths, _ := filepath.Glob(xdpFilterObject)
	if len(paths) == 0 {
		return nil, fmt.Errorf("there is no %s: install xdp-tools", xdpFilterObject)
	}
	spec, err := ebpf.LoadCollectionSpec(paths[0])
	if err != nil {
		return nil, err
	}
	for _, m := range spec.Maps {
		m.Pinning = ebpf.PinNone
	}
	table := map[family]string{ipv4: "filter_ipv4", ipv6: "filter_ipv6"}[f]
	spec.Maps[table].MaxEntries = max(spec.Maps[table].MaxEntries, uint32(bans))
	loaded, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", paths[0], err)
	}
	flags := slices.Repeat([]uint64{matchSource}, ebpf.MustPossibleCPU())
	for n := range bans {
		if err := loaded.Maps[table].Put(f.source(n).AsSlice(), flags); err != nil {
			loaded.Close()
			return nil, err
		}
	}
	return &filter{
		name: xdpFilter, program: loaded.Programs["xdpfilt_alw_all"], maps: loaded.Maps,
		count: func(verdict uint32) (uint64, error) { return sumOverCPUs(loaded.Maps["xdp_stats_map"], verdict, 0) },
	}, nil
}

// loadBaseline loads a program that gives its verdict without looking.
func loadBaseline(verdict uint32) (*filter, error) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, int32(verdict)), asm.Return()},
	})
	name := map[uint32]string{bpftest.Drop: "bare XDP_DROP", bpftest.Pass: "bare XDP_PASS"}[verdict]
	return &filter{name: name, program: program}, err
}
