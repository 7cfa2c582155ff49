package node

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/bundle"
	"github.com/hv-edge/hv-edge/node/internal/codec"
	"github.com/hv-edge/hv-edge/node/internal/compression"
	"github.com/hv-edge/hv-edge/node/internal/envelope"
	"github.com/hv-edge/hv-edge/node/internal/feedback"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/stats"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func decode[T any](t *testing.T, parse func([]byte) (T, error), encoded []byte) T {
	t.Helper()
	v, err := parse(encoded)
	nodetest.Must(t, err)
	return v
}

func payloadOf(t *testing.T, response *envelope.Response) []byte {
	if !response.Compressed {
		return response.Payload
	}
	return expand(t, response.Payload)
}

func expand(t *testing.T, frame []byte) []byte {
	content, err := compression.Expand(frame, envelope.MaxResponsePayload)
	nodetest.Must(t, err)
	return content
}

// gist is what two servers in one state must agree on: all of an answer but its
// times, its Peer records and the wording of errors. Signatures on claim, commit
// and heal tokens depend on none of those, and so are compared exactly.
func gist(t *testing.T, response *envelope.Response) string {
	payload := payloadOf(t, response)
	switch response.Kind {
	case envelope.Error:
		return "error"
	case envelope.Ping, envelope.Bootstrap, envelope.AnnounceV1, envelope.AnnounceV2:
		return fmt.Sprint(keys(decode(t, codec.ParseJSON[map[string]any], payload)))
	case envelope.GetPostBundle, envelope.GetFeedback:
		return getGist(t, response.Kind, decode(t, message.ParseGetAnswer, payload))
	case envelope.SubmitPostClaim:
		if leave := decode(t, codec.ParseJSON[message.ClaimAnswer], payload).Token; leave != nil {
			return fmt.Sprintf("token %x", leave.Signature)
		}
		return "no token"
	case envelope.SubmitPostCommit:
		return fmt.Sprintf("receipt %x", decode(t, codec.ParseJSON[message.CommitAnswer], payload).Token.Signature)
	case envelope.SubmitFeedback:
		return fmt.Sprint(decode(t, codec.ParseJSON[message.FeedbackAnswer], payload).Accepted)
	case envelope.HealPostClaim:
		if answer := decode(t, codec.ParseJSON[message.HealClaimAnswer], payload); answer.Token != nil {
			return fmt.Sprintf("needs %v, token %x", answer.Needed, answer.Token.Signature)
		}
		return "no token"
	case envelope.PeerStats:
		document := decode(t, codec.ParseJSON[map[string]any], expand(t, decode(t, codec.ParseJSON[stats.Answer], payload).Frame))
		return fmt.Sprint(keys(document["system"]), keys(document["environment"]), keys(document), document["kademlia"], document["requests"])
	}
	return string(codec.JSON(decode(t, codec.ParseJSON[any], payload)))
}

func keys(object any) []string { return slices.Sorted(maps.Keys(object.(map[string]any))) }

// getGist shows what the server has stored. Cached bundles are left out, since
// in the recordings they are all its own.
func getGist(t *testing.T, kind envelope.Kind, answer message.GetAnswer) string {
	own := "nothing"
	if answer.Own != nil && kind == envelope.GetFeedback {
		b := decode(t, feedback.ParseBundle, answer.Own)
		own = fmt.Sprint(b.Location, b.Records)
	} else if answer.Own != nil {
		b := decode(t, bundle.Parse, answer.Own)
		own = fmt.Sprint(b.Location, b.Overflowed, b.Sealed, b.Count, b.IDs, b.Lengths, b.Healed, wire.Sum(b.Posts...))
	}
	return fmt.Sprintf("invites %v, holds %s", answer.Token != nil, own)
}
