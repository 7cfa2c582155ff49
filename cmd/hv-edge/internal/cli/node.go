package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/hv-edge/hv-edge/node"
)

func (a *app) nodeCommand() *cobra.Command {
	return group("node", "List, take down, hand over or import what the node stores",
		a.postsCommand(), a.takedownCommand(), a.drainCommand(), a.importCommand(), a.locateCommand())
}

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }

func describeEvicted(e node.Evicted) string {
	return fmt.Sprintf("%s in %s (%s)", plural(int(e.Posts), "post"), plural(int(e.Buckets), "bucket"), byteSize(e.Bytes))
}

// printNode ends the output of status.
func (a *app) printNode(n *node.Status) {
	count := func(n int64, noun string) string { return plural(int(n), noun) }
	s, r, t := n.Store, n.Repair, newTable("NODE", "")
	t.add("stores", fmt.Sprintf("%s and %s in %s; %s of %s, in a file of %s",
		count(s.Posts, "post"), count(s.Feedback, "vote"), count(s.Buckets, "bucket"), byteSize(s.Bytes), byteSize(s.QuotaBytes), byteSize(s.FileBytes)))
	for i, c := range []node.CacheStatus{n.PostCache, n.FeedbackCache} {
		t.add([]string{"caches posts", "caches votes"}[i],
			fmt.Sprintf("%s, %s; %s, %s", plural(c.Buckets, "bucket"), byteSize(c.Bytes), count(c.Hits, "hit"), count(c.Misses, "miss")))
	}
	t.add("heals sent", fmt.Sprintf("%s, %s; %s handed over, %s waiting",
		count(r.PostsSent, "post"), count(r.VotesSent, "vote"), count(r.HandedOver, "bucket"), commas(r.Waiting)))
	t.add("heals received", count(r.PostsReceived, "post")+", "+count(r.VotesReceived, "vote"))
	t.add("evicted", describeEvicted(s.Evicted))
	if s.Takedowns > 0 {
		t.add("takedowns", commas(s.Takedowns))
	}
	if s.Unlocated > 0 {
		t.add("no timeline", count(s.Unlocated, "bucket")+`, which cannot be handed over; see "hv-edge node locate --help"`)
	}
	a.printLine("")
	t.write(a.out)

	t = newTable("CALLS SERVED", ">TOTAL")
	for kind, total := range n.Calls.All {
		if total > 0 {
			t.add(kind, commas(total))
		}
	}
	if len(t.rows) > 1 {
		a.printLine("")
		t.write(a.out)
	}
}

// progressBar shows on standard error how far a command has come. Without a terminal it prints a line for each tenth.
type progressBar struct {
	w     io.Writer
	noun  string
	shown string
	tenth int
}

func (p *progressBar) show(done, total int) {
	const width = 30
	if total == 0 {
		return
	}
	filled, tenth := width*done/total, 1+10*done/total
	line := fmt.Sprintf("[%s%s] %s of %s", strings.Repeat("#", filled), strings.Repeat("-", width-filled), commas(done), plural(total, p.noun))
	if isTerminal(p.w) && line != p.shown {
		fmt.Fprint(p.w, "\r", line)
	} else if !isTerminal(p.w) && tenth != p.tenth {
		fmt.Fprintln(p.w, line)
	}
	p.shown, p.tenth = line, tenth
}

func (p *progressBar) end() {
	if p.shown != "" && isTerminal(p.w) {
		fmt.Fprintln(p.w)
	}
}
