// Package certificate turns a kubernetes.io/tls Secret into the bundle that Octavia reads from Barbican.
//
// Octavia accepts some certificates that haproxy then cannot load, which puts the whole load balancer in
// ERROR. So Parse refuses whatever either of them would.
package certificate

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	// maxBundleBytes limits the chain and the key, in DER. By default Barbican takes 20,000 bytes of base64,
	// which must also hold the framing of PKCS #12.
	maxBundleBytes = 12 << 10
	// minRSABits is what OpenSSL asks of every key in a chain at security level 2, the default of current
	// amphora images. Go's TLS clients refuse more than maxRSABits.
	minRSABits, maxRSABits = 2048, 8192
	// clockSkew is how far the issuer's clock may be ahead of ours.
	clockSkew = 5 * time.Minute
)

// Certificate is a chain and its private key. Printing or encoding it never shows the key.
type Certificate struct {
	// Fingerprint is 16 hex digits that depend only on the chain. It is stored in the names of uploads.
	Fingerprint string
	NotAfter    time.Time
	// CommonName may be empty. Octavia before 2024.1 may then refuse the listener's write with HTTP 400.
	CommonName string

	// encode holds the key, because reflection cannot look inside a function.
	encode func() ([]byte, error)
}

// PKCS12 returns the chain and the key with no password, as Octavia needs them. Each call gives other bytes.
func (c *Certificate) PKCS12() ([]byte, error) { return c.encode() }

// Parse checks that a load balancer can serve the Secret at the present time. Its errors do not name the
// Secret, and hold no part of the key.
func Parse(secret *v1.Secret) (*Certificate, error) {
	if secret.Type != v1.SecretTypeTLS {
		return nil, fmt.Errorf("its type is %.64q, not %q; create it again with kubectl create secret tls",
			secret.Type, v1.SecretTypeTLS)
	}
	chain, err := readChain(secret)
	if err != nil {
		return nil, err
	}
	keyDER, err := readKey(secret)
	if err != nil {
		return nil, err
	}
	if err := checkSize(chain, keyDER); err != nil {
		return nil, err
	}
	key, err := parseKey(keyDER)
	if err != nil {
		return nil, err
	}
	if chain, err = leafFirst(chain, key); err != nil {
		return nil, err
	}
	leaf := chain[0]
	if err := checkLeaf(leaf, time.Now()); err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, link := range chain {
		if err := checkStrength(link); err != nil {
			return nil, err
		}
		hash.Write(link.Raw)
	}
	return &Certificate{
		Fingerprint: hex.EncodeToString(hash.Sum(nil)[:8]), NotAfter: leaf.NotAfter,
		CommonName: leaf.Subject.CommonName,
		// OpenSSL reads this encoding from 1.1.1 on. The older one needs ciphers that FIPS mode lacks.
		encode: func() ([]byte, error) { return pkcs12.Modern2023.Encode(key, leaf, chain[1:], "") },
	}, nil
}

func checkSize(chain []*x509.Certificate, keyDER []byte) error {
	size := len(keyDER)
	for _, link := range chain {
		size += len(link.Raw)
	}
	if size > maxBundleBytes {
		return fmt.Errorf("the certificates and the key have %d bytes in DER, and the limit is %d; leave root "+
			"certificates out of tls.crt, or spread the host names over several Secrets", size, maxBundleBytes)
	}
	return nil
}

// leafFirst moves the key's own certificate to the front, where TLS needs it.
func leafFirst(chain []*x509.Certificate, key crypto.Signer) ([]*x509.Certificate, error) {
	public := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	i := slices.IndexFunc(chain, func(link *x509.Certificate) bool { return public.Equal(link.PublicKey) })
	if i < 0 {
		return nil, errors.New("tls.key does not match any certificate in tls.crt; store the key that the " +
			"certificate was issued for")
	}
	return slices.Concat(chain[i:i+1], chain[:i], chain[i+1:]), nil
}

func checkLeaf(leaf *x509.Certificate, now time.Time) error {
	switch {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("the certificate expired at %s; renew it", leaf.NotAfter.Format(time.RFC3339))
	case now.Add(clockSkew).Before(leaf.NotBefore):
		return fmt.Errorf("the certificate is not valid until %s; wait, or have one issued that is valid now",
			leaf.NotBefore.Format(time.RFC3339))
	case leaf.Subject.CommonName == "" && len(leaf.DNSNames) == 0:
		return errors.New("the certificate has neither a common name nor a DNS name, and Octavia needs one; " +
			"have it issued with a common name")
	}
	return nil
}

// checkStrength applies OpenSSL's security level 2, under which haproxy loads each certificate of a chain.
func checkStrength(link *x509.Certificate) error {
	// OpenSSL does not judge the signature of a self-signed certificate.
	selfSigned := func() bool {
		return slices.Equal(link.RawSubject, link.RawIssuer) &&
			link.CheckSignature(link.SignatureAlgorithm, link.RawTBSCertificate, link.Signature) == nil
	}
	weakHashes := []x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.DSAWithSHA1, x509.ECDSAWithSHA1}
	var problem string
	switch key, isRSA := link.PublicKey.(*rsa.PublicKey); {
	case isRSA && key.N.BitLen() < minRSABits:
		problem = fmt.Sprintf("has an RSA key of %d bits, which haproxy refuses", key.N.BitLen())
	case link.SignatureAlgorithm == x509.UnknownSignatureAlgorithm:
		// RSA-PSS with SHA-1 is among these.
		problem = "is signed with an unusual algorithm, which haproxy or clients may refuse"
	case slices.Contains(weakHashes, link.SignatureAlgorithm) && !selfSigned():
		problem = fmt.Sprintf("is signed with %s, which haproxy refuses", link.SignatureAlgorithm)
	default:
		return nil
	}
	return fmt.Errorf("the certificate %.100q in tls.crt %s; if it is a root, leave it out, or else have it issued "+
		"with SHA-256 and at least %d bits for RSA", link.Subject, problem, minRSABits)
}

// parseKey goes by the content, as a PEM label is often wrong. It drops the parsers' errors, which describe the key.
func parseKey(der []byte) (crypto.Signer, error) {
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		key, err = x509.ParsePKCS1PrivateKey(der)
	}
	if err != nil {
		key, err = x509.ParseECPrivateKey(der)
	}
	problem := "is damaged, or holds an unknown kind of key"
	if err == nil {
		switch key := key.(type) {
		case *rsa.PrivateKey:
			if bits := key.N.BitLen(); bits >= minRSABits && bits <= maxRSABits {
				return key, nil
			}
			problem = fmt.Sprintf("is an RSA key of %d bits", key.N.BitLen())
		case *ecdsa.PrivateKey:
			if key.Curve != elliptic.P224() {
				return key, nil
			}
			problem = "is on the curve P-224, which TLS 1.3 does not have"
		default:
			// Octavia writes keys in OpenSSL's traditional format, which these lack.
			problem = "is an Ed25519 or X25519 key, which Octavia cannot load"
		}
	}
	return nil, fmt.Errorf("tls.key %s; use RSA with %d to %d bits, or ECDSA with P-256, P-384 or P-521",
		problem, minRSABits, maxRSABits)
}
