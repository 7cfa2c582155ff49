package compat

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/hv-edge/hv-edge/cmd/hv-lab/internal/lab"
	"github.com/hv-edge/hv-edge/edge/control"
	"github.com/hv-edge/hv-edge/node"
)

// checkUpgrade starts the next binary on what the host's binary has stored and pinned.
func checkUpgrade(h *host, next string) {
	h.fill()
	// From here on, only the state directory has the posts, the lists and the peer's ban.
	check(h.T, h.peer.Stop())
	h.stopNATS()
	h.listServer.Close()
	check(h.T, os.Remove(filepath.Join(h.Dir, "copied.txt")))

	h.dropsInXDP(bannedByHand)
	before, dropped := h.stored(), h.xdp().DroppedPackets
	check(h.T, h.Stop())
	h.use(next)
	h.start(longLadder, certificateName)

	if now := h.xdp().DroppedPackets; now < dropped {
		h.Errorf("XDP had dropped %d packets, and now counts %d", dropped, now)
	}
	keeps(h.T, "stored things", before, h.stored())
	for _, addr := range []string{bannedByHand, repeatOffender, bannedRemotely, listed} {
		h.dropsInXDP(addr)
	}
	check(h.T, h.visitor(allowed).Ping(h.Context()))
	rung := h.why(pastOffender).PastBans[0].Count
	if ban := h.offend(pastOffender, isBanned).Bans[0]; ban.Count <= rung {
		h.Errorf("a source at rung %d was banned at rung %d", rung, ban.Count)
	}
	if author := query[post](h, "client post upgraded").Author; author != h.post.Author {
		h.Errorf("the client was %s, and is %s", h.post.Author, author)
	}

	check(h.T, h.Stop())
	h.start(longLadder, "other.lab.example")
	accounts := 0
	for range h.accounts.Range {
		accounts++
	}
	if accounts != 1 {
		h.Errorf("two certificates were ordered with %d ACME accounts", accounts)
	}
	check(h.T, h.Stop())
	h.start(longLadder, "")
	if !bytes.Equal(h.certificate(), h.selfSigned) {
		h.Error("the self-signed certificate was replaced")
	}
}

// stored describes what the daemon holds.
func (h *host) stored() names {
	found := names{}
	bans := slices.Concat(query[[]control.Ban](h, "bans"), h.why(pastOffender).PastBans)
	for _, b := range bans {
		found[fmt.Sprintf("the %s ban on %v", b.Origin, b.Prefix)] = fmt.Sprintf("%q by %q, rung %d, soft %v, from %s to %s",
			b.Reason, b.Host, b.Count, b.Soft, minute(&b.Since), minute(b.Expires))
	}
	for _, b := range query[[]control.Ban](h, "bans --origin list") {
		found["the listed prefix "+b.Prefix.String()] = "until " + minute(b.Expires)
	}
	for _, a := range query[[]control.Allowed](h, "allow list --all") {
		if a.Kind == "allowed" || a.Kind == "proxy" {
			found["the allow entry "+a.Prefix.String()] = a.Kind + " until " + minute(a.Expires)
		}
	}
	for _, l := range query[[]control.List](h, "lists show") {
		found["the list "+l.Name] = fmt.Sprintf("%d to %s, from %q every %v", l.Entries, l.Kind, l.Source, l.Refresh)
	}
	found["the ACME certificate"] = fmt.Sprintf("%x", sha256.Sum256(h.certificate()))

	n := query[struct{ Node node.Status }](h, "status").Node
	found["the node's identity"] = "id " + n.ID
	found["the node's store"] = fmt.Sprintf("%d posts and %d reactions", n.Store.Posts, n.Store.Feedback)
	for _, p := range query[[]struct {
		post
		HTML string
	}](h, "client read #compat --since 1h") {
		found["the post "+p.ID] = p.HTML + " by " + p.Author
	}
	if found["the post "+h.post.ID] == "" || n.Store.Feedback == 0 {
		h.Errorf("the post or its reaction is missing: %+v", n.Store)
	}

	found["the pinned XDP link"], found["the pinned counters"] = h.pins()
	return found
}

// minute ignores the small corrections that a daemon makes for the drift of the wall clock.
func minute(t *time.Time) string {
	if t == nil {
		return "forever"
	}
	return t.UTC().Format("2006-01-02 15:04")
}

// pins returns the kernel's ids of the two objects that a new daemon takes over. It fills the other maps from its store.
func (h *host) pins() (xdpLink, counters string) {
	only := func(pattern string) string {
		paths, err := filepath.Glob(filepath.Join(h.lab.Dir, "bpf", "hv-edge", "*", pattern))
		if check(h.T, err); len(paths) != 1 {
			h.Fatalf("want one pin called %s, found %q", pattern, paths)
		}
		return paths[0]
	}
	l, err := link.LoadPinnedLink(only("link-*"), nil)
	check(h.T, err)
	defer l.Close()
	linkInfo, err := l.Info()
	check(h.T, err)
	m, err := ebpf.LoadPinnedMap(only("*/counters"), nil)
	check(h.T, err)
	defer m.Close()
	mapInfo, err := m.Info()
	check(h.T, err)
	mapID, _ := mapInfo.ID()
	return fmt.Sprint("link ", linkInfo.ID), fmt.Sprint("map ", mapID)
}

func (h *host) xdp() control.Layer {
	layers := query[control.Status](h, "status").Layers
	return layers[slices.IndexFunc(layers, func(l control.Layer) bool { return l.Name == "xdp" })]
}

func (h *host) dropsInXDP(addr string) {
	h.Helper()
	before := h.xdp().DroppedPackets
	if !h.visitor(addr).Dropped(h.Context(), lab.Port) || h.xdp().DroppedPackets == before {
		h.Errorf("XDP does not drop %s: %+v", addr, h.xdp())
	}
}
