package node

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/content"
	"github.com/hv-edge/hv-edge/node/internal/message"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post"
	"github.com/hv-edge/hv-edge/node/internal/rpc"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func decode[T any](t *testing.T, parse func([]byte) (T, error), encoded []byte) T {
	t.Helper()
	v, err := parse(encoded)
	nodetest.Must(t, err)
	return v
}

func payloadOf(t *testing.T, response *rpc.Response) []byte {
	if !response.Compressed {
		return response.Payload
	}
	return expand(t, response.Payload)
}

func expand(t *testing.T, frame []byte) []byte {
	content, err := wire.Expand(frame, rpc.MaxResponsePayload)
	nodetest.Must(t, err)
	return content
}

// gist is what two servers in one state must agree on: all of an answer but its
// times, its Peer records and the wording of errors. Signatures on claim, commit
// and heal tokens depend on none of those, and so are compared exactly.
func gist(t *testing.T, response *rpc.Response) string {
	payload := payloadOf(t, response)
	switch response.Kind {
	case rpc.Error:
		return "error"
	case rpc.Ping, rpc.Bootstrap, rpc.AnnounceV1, rpc.AnnounceV2:
		return fmt.Sprint(keys(decode(t, wire.ParseJSON[map[string]any], payload)))
	case rpc.GetPostBundle, rpc.GetFeedback:
		return getGist(t, response.Kind, decode(t, message.ParseGetAnswer, payload))
	case rpc.SubmitPostClaim:
		if leave := decode(t, wire.ParseJSON[message.ClaimAnswer], payload).Token; leave != nil {
			return fmt.Sprintf("token %x", leave.Signature)
		}
		return "no token"
	case rpc.SubmitPostCommit:
		return fmt.Sprintf("receipt %x", decode(t, wire.ParseJSON[message.CommitAnswer], payload).Token.Signature)
	case rpc.SubmitFeedback:
		return fmt.Sprint(decode(t, wire.ParseJSON[message.FeedbackAnswer], payload).Accepted)
	case rpc.HealPostClaim:
		if answer := decode(t, wire.ParseJSON[message.HealClaimAnswer], payload); answer.Token != nil {
			return fmt.Sprintf("needs %v, token %x", answer.Needed, answer.Token.Signature)
		}
		return "no token"
	case rpc.PeerStats:
		document := decode(t, wire.ParseJSON[map[string]any], expand(t, decode(t, wire.ParseJSON[content.StatsAnswer], payload).Frame))
		return fmt.Sprint(keys(document["system"]), keys(document["environment"]), keys(document), document["kademlia"], document["requests"])
	}
	return string(wire.JSON(decode(t, wire.ParseJSON[any], payload)))
}

func keys(object any) []string { return slices.Sorted(maps.Keys(object.(map[string]any))) }

// getGist shows what the server has stored. Cached bundles are left out, since
// in the recordings they are all its own.
func getGist(t *testing.T, kind rpc.Kind, answer message.GetAnswer) string {
	own := "nothing"
	if answer.Own != nil && kind == rpc.GetFeedback {
		b := decode(t, post.ParseFeedbackBundle, answer.Own)
		own = fmt.Sprint(b.Location, b.Records)
	} else if answer.Own != nil {
		b := decode(t, post.ParseBundle, answer.Own)
		own = fmt.Sprint(b.Location, b.Overflowed, b.Sealed, b.Count, b.IDs, b.Lengths, b.Healed, wire.Sum(b.Posts...))
	}
	return fmt.Sprintf("invites %v, holds %s", answer.Token != nil, own)
}
