package dht

import (
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

const maxChain = 8

// encodeProof writes a count of certificates, then each one's length and bytes.
func encodeProof(chain [][]byte) []byte {
	proof := binary.AppendUvarint(nil, uint64(len(chain)))
	for _, certificate := range chain {
		proof = append(binary.AppendUvarint(proof, uint64(len(certificate))), certificate...)
	}
	return proof
}

func parseProof(proof []byte) (chain [][]byte, err error) {
	count, n := binary.Uvarint(proof)
	if n <= 0 || count == 0 || count > maxChain {
		return nil, fmt.Errorf("a proof holds 1 to %d certificates", maxChain)
	}
	proof = proof[n:]
	for range count {
		length, n := binary.Uvarint(proof)
		if n <= 0 || length > uint64(len(proof)-n) {
			return nil, errors.New("the proof is cut short")
		}
		chain, proof = append(chain, proof[n:][:length]), proof[n:][length:]
	}
	if len(proof) > 0 {
		return nil, errors.New("bytes follow the proof")
	}
	return chain, nil
}

// checkProof accepts a chain that leads to a root and is good for serving at ip.
func checkProof(proof []byte, ip netip.Addr, roots *x509.CertPool, now time.Time) error {
	if !ip.IsValid() {
		return errors.New("no address to prove")
	}
	chain, err := parseProof(proof)
	if err != nil {
		return err
	}
	certificates := make([]*x509.Certificate, len(chain))
	intermediates := x509.NewCertPool()
	for i, der := range chain {
		if certificates[i], err = x509.ParseCertificate(der); err != nil {
			return err
		}
		intermediates.AddCert(certificates[i])
	}
	_, err = certificates[0].Verify(x509.VerifyOptions{
		DNSName: ip.String(), Roots: roots, Intermediates: intermediates, CurrentTime: now,
	})
	return err
}
