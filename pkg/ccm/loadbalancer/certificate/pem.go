package certificate

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// maxFieldBytes limits tls.crt and tls.key before they are read.
const maxFieldBytes = 64 << 10

// readBlocks returns the PEM blocks in one field of the Secret, and ignores the text around them.
func readBlocks(secret *v1.Secret, field string) ([]*pem.Block, error) {
	data := secret.Data[field]
	if len(data) > maxFieldBytes {
		return nil, fmt.Errorf("%s has %d bytes, and the limit is %d; store only one certificate, its "+
			"intermediates and its key", field, len(data), maxFieldBytes)
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, fmt.Errorf("%s is missing or empty; store it in PEM, or wait until the certificate is issued",
			field)
	}
	// The decoder needs each marker at the start of a line. A byte order mark, indentation, or files that
	// were joined with no line break between them would hide it.
	const begin, end = "-----BEGIN ", "-----END "
	rest := []byte(strings.NewReplacer(begin, "\n"+begin, end, "\n"+end).Replace(string(data)))
	var blocks []*pem.Block
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	switch markers := max(bytes.Count(data, []byte(begin)), bytes.Count(data, []byte(end))); {
	case markers == 0:
		return nil, fmt.Errorf("%s is not PEM, as it has no BEGIN line; convert it, or check that it was not "+
			"encoded in base64 twice", field)
	case markers != len(blocks):
		// The decoder skips such a block, and clients would get an incomplete chain.
		return nil, fmt.Errorf("%s has a PEM block that is damaged or cut short; store the whole file again", field)
	}
	return blocks, nil
}

// readChain returns each certificate in tls.crt once.
func readChain(secret *v1.Secret) ([]*x509.Certificate, error) {
	blocks, err := readBlocks(secret, v1.TLSCertKey)
	if err != nil {
		return nil, err
	}
	var chain []*x509.Certificate
	for i, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		link, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("block %d of tls.crt is not a valid certificate (%w); have it issued again",
				i+1, err)
		}
		if !slices.ContainsFunc(chain, link.Equal) {
			chain = append(chain, link)
		}
	}
	if len(chain) == 0 {
		return nil, errors.New("tls.crt has no CERTIFICATE block; check that it is not the key or the signing request")
	}
	return chain, nil
}

// readKey returns the one private key in tls.key, in DER.
func readKey(secret *v1.Secret) ([]byte, error) {
	blocks, err := readBlocks(secret, v1.TLSPrivateKeyKey)
	if err != nil {
		return nil, err
	}
	keys := slices.DeleteFunc(blocks, func(block *pem.Block) bool {
		return !strings.HasSuffix(block.Type, "PRIVATE KEY")
	})
	switch {
	case len(keys) == 0:
		return nil, errors.New("tls.key has no PRIVATE KEY block; check that it is not the certificate or a public key")
	case len(keys) > 1:
		return nil, fmt.Errorf("tls.key has %d private keys; keep only the certificate's own", len(keys))
	case keys[0].Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(keys[0].Headers["Proc-Type"], "ENCRYPTED"):
		return nil, errors.New("tls.key is encrypted; remove its passphrase with openssl pkey")
	}
	return keys[0].Bytes, nil
}
