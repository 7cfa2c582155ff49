package token

import (
	"testing"

	"github.com/hv-edge/hv-edge/node/internal/network"
	"github.com/hv-edge/hv-edge/node/internal/nodetest"
	"github.com/hv-edge/hv-edge/node/internal/posttest"
	"github.com/hv-edge/hv-edge/node/internal/wire"
)

func TestOnlyTheIssuersTermsVerify(t *testing.T) {
	signer, self := posttest.Server(t)
	impostor, _ := posttest.Server(t)
	grant := Grant{Location: posttest.Location}
	claim, commit, heal, cache := &Claim{Grant: grant}, &Commit{Grant: grant}, &Heal{Grant: grant}, &Cache{Grant: grant}
	verify := func(token Token) error { return Verify(token, signer.ID, network.Dev, posttest.Now) }
	for token, alter := range map[Token]func(){
		claim:  func() { claim.Post[0]++ },
		commit: func() { commit.Post[0]++ },
		heal:   func() { heal.Needed = []wire.Hash{{}} },
		cache:  func() { cache.Expires++ },
	} {
		Sign(token, signer, self)
		nodetest.Must(t, verify(token))
		if Verify(token, impostor.ID, network.Dev, posttest.Now) == nil {
			t.Errorf("%T verifies as another's", token)
		}
		if alter(); verify(token) == nil {
			t.Errorf("%T verifies once altered", token)
		}
		disguise := self
		disguise.Key = impostor.Key
		if Sign(token, impostor, disguise); verify(token) == nil {
			t.Errorf("%T verifies under another key", token)
		}
	}
	if Sign(claim, signer, self); verify((*Commit)(claim)) == nil {
		t.Error("a claim verifies as a receipt")
	}
}
