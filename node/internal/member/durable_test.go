package member_test

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hv-edge/hv-edge/kernel/nettest"
	"github.com/hv-edge/hv-edge/node"
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/simtest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

// serveEnv makes the test binary a node, with its state in the folder named.
const serveEnv = "HV_TEST_SERVE"

var alice = post.NewAuthor(wire.Hash{1}, wire.Hash{})

func TestMain(m *testing.M) {
	if dir := os.Getenv(serveEnv); dir != "" {
		serve(dir)
		return
	}
	nettest.Main(m)
}

// serve prints its address, and runs until its input closes.
func serve(dir string) {
	listener := httptest.NewUnstartedServer(nil)
	n, err := node.Open(node.Config{StateDir: dir, Address: netip.MustParseAddrPort(listener.Listener.Addr().String())})
	if err != nil {
		panic(err)
	}
	listener.Config.Handler = n
	listener.StartTLS()
	fmt.Println(listener.Listener.Addr())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func spawn(t *testing.T, dir string) (v simtest.Visitor, kill func()) {
	self, err := os.Executable()
	nodetest.Must(t, err)
	ctx, sigkill := context.WithCancel(t.Context())
	child := exec.CommandContext(ctx, self)
	child.Env, child.Stderr = append(os.Environ(), serveEnv+"="+dir), os.Stderr
	_, inErr := child.StdinPipe()
	out, outErr := child.StdoutPipe()
	nodetest.Must(t, errors.Join(inErr, outErr, child.Start()))
	kill = func() {
		sigkill()
		_ = child.Wait() // it was killed
	}
	t.Cleanup(kill)
	line, err := bufio.NewReader(out).ReadString('\n')
	nodetest.Must(t, err)

	transport := rpc.NewHTTPS(nil)
	t.Cleanup(transport.Close)
	v = simtest.Visitor{T: t, Caller: &rpc.Caller{Rules: wire.Dev, Transport: transport}}
	v.To, _, err = v.Caller.Bootstrap(t.Context(), netip.MustParseAddrPort(strings.TrimSpace(line)))
	nodetest.Must(t, err)
	return v, kill
}

// Each round kills the node while more commits are on their way.
func TestPostWithAReceiptSurvivesKill(t *testing.T) {
	dir := t.TempDir()
	receipts := map[bucket.Location][]wire.Hash{}
	for round := 0; ; round++ {
		v, kill := spawn(t, dir)
		for location, ids := range receipts {
			own := v.Own(location)
			for _, id := range ids {
				if !slices.Contains(own.IDs, id) {
					t.Errorf("post %v was lost", id)
				}
			}
		}
		if round == 3 {
			return
		}
		author := post.NewAuthor(wire.Hash{byte(round)}, wire.Hash{})
		killed := make(chan struct{})
		for i := range 20 {
			if i == 5 {
				time.AfterFunc(time.Duration(round)*time.Millisecond, func() { kill(); close(killed) })
			}
			p := simtest.Write(t, author, fmt.Sprint("post ", i))
			location := bucket.At(bucket.User, author.ID, bucket.Month, p.Time)
			if err := v.Submit(p, location); err == nil {
				receipts[location] = append(receipts[location], p.ID)
			} else if i < 5 {
				t.Fatal(err)
			}
		}
		<-killed
	}
}

func smallDisk(t *testing.T) string {
	nettest.Require(t)
	dir := t.TempDir()
	nettest.SkipOn(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=2m"))
	t.Cleanup(func() { nodetest.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func fill(t *testing.T, dir string) (ballast string) {
	ballast = filepath.Join(dir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 4<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return ballast
}

func TestNodeStartsOnAFullDisk(t *testing.T) {
	dir := smallDisk(t)
	v, kill := spawn(t, dir)
	p := simtest.Write(t, alice, "before")
	home := bucket.At(bucket.User, alice.ID, bucket.Month, p.Time)
	nodetest.Must(t, v.Submit(p, home))
	kill()
	fill(t, dir)
	if v, _ = spawn(t, dir); !slices.Contains(v.Own(home).IDs, p.ID) {
		t.Error("the post is not served")
	}
}

func TestFullDiskRefusesWritesAndServesReads(t *testing.T) {
	dir := smallDisk(t)
	synctest.Test(t, func(t *testing.T) {
		net := simtest.New(t)
		host := net.Start(simtest.Options{Dir: dir})
		v, home := simtest.Visitor{T: t, Caller: net.Caller(), To: host.Target}, simtest.ThisMonth(bucket.User, alice.ID)
		nodetest.Must(t, v.Submit(simtest.Write(t, alice, "before"), home))
		ballast := fill(t, dir)

		large := simtest.Write(t, alice, hex.EncodeToString(nodetest.NewRandom().Bytes(64<<10)))
		if failure, ok := errors.AsType[*rpc.Failure](v.Submit(large, home)); !ok || failure.Message != "no room for the post" {
			t.Errorf("the commit got %v", failure)
		}
		if err := v.Submit(large, home); !errors.Is(err, simtest.ErrNoToken) || !host.Keeper.DiskFull() {
			t.Errorf("the next claim got %v", err)
		}
		time.Sleep(2 * time.Minute)
		host.Stop()
		net.Start(host.Options)
		if own := v.Own(home); len(own.Posts) != 1 {
			t.Errorf("%d posts after a restart on the full disk", len(own.Posts))
		}

		nodetest.Must(t, errors.Join(os.Remove(ballast), v.Submit(large, home)))
		if !slices.Contains(v.Own(home).IDs, large.ID) {
			t.Error("writes did not resume")
		}
	})
}
