package simulation

import (
	"github.com/hv-edge/hv-edge/node/internal/bucket"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/membertest"
	"github.com/hv-edge/hv-edge/node/internal/message"
)

func voteWorth(key feedback.Key, bits uint8) feedback.Record {
	for {
		if vote := feedback.Mine(key, 1); vote.Bits == bits {
			return vote
		}
	}
}

// vote submits to one host alone.
func (w *world) vote(h host, l bucket.Location, vote feedback.Record) {
	visitor := membertest.Visitor{T: w, Caller: w.net.Caller(), To: h.Target}
	payload := message.Feedback{Location: l, Record: vote}.Bytes()
	if !membertest.Ask(visitor, envelope.SubmitFeedback, feedback.SubmitBits(visitor.Caller.Rules), payload, codec.ParseJSON[message.FeedbackAnswer]).Accepted {
		w.Fatal("a responsible host declined a vote")
	}
}
