package message

import (
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/post/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestOnlyTheIssuersTermsVerify(t *testing.T) {
	signer, self := posttest.Server(t)
	impostor, _ := posttest.Server(t)
	grant := Grant{Location: posttest.Location}
	claim, commit, heal, cache := &ClaimToken{Grant: grant}, &CommitToken{Grant: grant}, &HealToken{Grant: grant}, &CacheToken{Grant: grant}
	verify := func(token Token) error { return VerifyToken(token, signer.ID, wire.Dev, posttest.Now) }
	for token, alter := range map[Token]func(){
		claim:  func() { claim.Post[0]++ },
		commit: func() { commit.Post[0]++ },
		heal:   func() { heal.Needed = []wire.Hash{{}} },
		cache:  func() { cache.Expires++ },
	} {
		SignToken(token, signer, self)
		nodetest.Must(t, verify(token))
		if VerifyToken(token, impostor.ID, wire.Dev, posttest.Now) == nil {
			t.Errorf("%T verifies as another's", token)
		}
		if alter(); verify(token) == nil {
			t.Errorf("%T verifies once altered", token)
		}
		disguise := self
		disguise.Key = impostor.Key
		if SignToken(token, impostor, disguise); verify(token) == nil {
			t.Errorf("%T verifies under another key", token)
		}
	}
	if SignToken(claim, signer, self); verify((*CommitToken)(claim)) == nil {
		t.Error("a claim verifies as a receipt")
	}
}
