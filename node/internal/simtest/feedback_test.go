package simtest

import (
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func voteWorth(key post.FeedbackKey, bits uint8) post.Feedback {
	for {
		if vote := post.MineFeedback(key, 1); vote.Bits == bits {
			return vote
		}
	}
}

// vote submits to one host alone.
func (w *world) vote(h host, l bucket.Location, vote post.Feedback) {
	visitor := Visitor{T: w, Caller: w.net.Caller(), To: h.Target}
	payload := message.Feedback{Location: l, Record: vote}.Bytes()
	if !Ask(visitor, rpc.SubmitFeedback, post.FeedbackBits(visitor.Caller.Rules), payload, wire.ParseJSON[message.FeedbackAnswer]).Accepted {
		w.Fatal("a responsible host declined a vote")
	}
}
