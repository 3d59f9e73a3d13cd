package certificate_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/cryptotest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/dump"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pair is a certificate and its key.
type pair struct {
	*x509.Certificate
	key crypto.Signer
}

func ecKey(curve elliptic.Curve) *ecdsa.PrivateKey {
	return must(ecdsa.GenerateKey(curve, rand.Reader))
}

// issue signs a valid certificate, after the edits. The zero pair issues a self-signed one.
func (ca pair) issue(name string, key crypto.Signer, edits ...func(*x509.Certificate)) pair {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"example.com"},
		NotBefore: time.Now(), NotAfter: time.Now().Add(time.Hour),
	}
	for _, edit := range edits {
		edit(template)
	}
	if ca.key == nil {
		ca = pair{template, key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, ca.Certificate, key.Public(), ca.key))
	return pair{must(x509.ParseCertificate(der)), key}
}

func block(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func (p pair) crt() string   { return block("CERTIFICATE", p.Raw) }
func (p pair) pkcs8() string { return block("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(p.key))) }

func (p pair) secret() *v1.Secret { return secret(p.crt(), p.pkcs8()) }

func secret(crt, key string) *v1.Secret {
	return &v1.Secret{Type: v1.SecretTypeTLS, Data: map[string][]byte{"tls.crt": []byte(crt), "tls.key": []byte(key)}}
}

// newChain returns a leaf, an intermediate and a root.
func newChain(t *testing.T) (leaf, ca, root pair) {
	cryptotest.SetGlobalRandom(t, 1)
	root = pair{}.issue("root", ecKey(elliptic.P256()))
	ca = root.issue("ca", ecKey(elliptic.P256()))
	return ca.issue("web", ecKey(elliptic.P256())), ca, root
}

// wantChain checks that the Secret gives exactly that chain, with the key of its first certificate.
func wantChain(t *testing.T, secret *v1.Secret, want ...pair) []byte {
	t.Helper()
	parsed, err := certificate.Parse(secret)
	if err != nil {
		t.Fatal(err)
	}
	bundle := must(parsed.PKCS12())
	key, leaf, rest, err := pkcs12.DecodeChain(bundle, "")
	if err != nil {
		t.Fatal(err)
	}
	var raw []byte
	if !slices.EqualFunc(slices.Insert(rest, 0, leaf), want, func(got *x509.Certificate, want pair) bool {
		raw = append(raw, want.Raw...)
		return got.Equal(want.Certificate)
	}) {
		t.Errorf("the bundle has %s and %d more, not the %d wanted", leaf.Subject, len(rest), len(want))
	}
	if !bytes.Equal(must(x509.MarshalPKCS8PrivateKey(key)), must(x509.MarshalPKCS8PrivateKey(want[0].key))) {
		t.Error("the bundle has another key")
	}
	// Uploads are found by their fingerprint, so a later release must compute the same one.
	if parsed.Fingerprint != fmt.Sprintf("%.8x", sha256.Sum256(raw)) || !parsed.NotAfter.Equal(want[0].NotAfter) ||
		parsed.CommonName != want[0].Subject.CommonName {
		t.Errorf("got %+v", parsed)
	}
	return bundle
}

func TestEveryWayToWriteOneChainReadsAlike(t *testing.T) {
	leaf, ca, root := newChain(t)
	crt, key := leaf.crt()+ca.crt()+root.crt(), leaf.pkcs8()
	sec1 := must(x509.MarshalECPrivateKey(leaf.key.(*ecdsa.PrivateKey)))
	both := func(old, replacement string) *v1.Secret {
		return secret(strings.ReplaceAll(crt, old, replacement), strings.ReplaceAll(key, old, replacement))
	}
	for name, written := range map[string]*v1.Secret{
		"PKCS8":               secret(crt, key),
		"SEC1":                secret(crt, block("EC PRIVATE KEY", sec1)),
		"openssl ecparam":     secret(crt, block("EC PARAMETERS", []byte{6, 0})+block("EC PRIVATE KEY", sec1)),
		"a wrong label":       secret(crt, block("PRIVATE KEY", sec1)),
		"CRLF":                both("\n", "\r\n"),
		"indented":            both("\n", "\n  "),
		"trailing blanks":     both("\n", " \n"),
		"byte order marks":    both("-----BEGIN", "\ufeff-----BEGIN"),
		"no final line break": both("-----END CERTIFICATE-----\n", "-----END CERTIFICATE-----"),
		"comments":            both("-----BEGIN", "Bag Attributes\n    localKeyID: 01\n-----BEGIN"),
		"one file for both":   secret(key+crt, key+crt),
		"the leaf twice":      secret(leaf.crt()+crt, key),
		"the leaf last":       secret(ca.crt()+root.crt()+leaf.crt(), key),
	} {
		t.Run(name, func(t *testing.T) { wantChain(t, written, leaf, ca, root) })
	}
}

func signedWithSHA1(c *x509.Certificate) { c.SignatureAlgorithm = x509.ECDSAWithSHA1 }

func TestAcceptedCertificates(t *testing.T) {
	leaf, ca, _ := newChain(t)
	withRSA := must(rsa.GenerateKey(rand.Reader, 2048))
	for name, accepted := range map[string]pair{
		"RSA":            ca.issue("web", withRSA),
		"P-384":          ca.issue("web", ecKey(elliptic.P384())),
		"P-521":          ca.issue("web", ecKey(elliptic.P521())),
		"no common name": ca.issue("", leaf.key),
		"no DNS name":    ca.issue("web", leaf.key, func(c *x509.Certificate) { c.DNSNames = nil }),
		"a fast clock": ca.issue("web", leaf.key, func(c *x509.Certificate) {
			c.NotBefore = c.NotBefore.Add(4 * time.Minute)
		}),
	} {
		t.Run(name, func(t *testing.T) { wantChain(t, accepted.secret(), accepted) })
	}
	t.Run("PKCS1", func(t *testing.T) {
		leaf := ca.issue("web", withRSA)
		wantChain(t, secret(leaf.crt(), block("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(withRSA))), leaf)
	})
	t.Run("an expired root with SHA-1", func(t *testing.T) {
		root := pair{}.issue("root", ca.key, signedWithSHA1, func(c *x509.Certificate) {
			c.NotAfter = c.NotBefore.Add(-time.Hour)
		})
		wantChain(t, secret(leaf.crt()+root.crt(), leaf.pkcs8()), leaf, root)
	})
}

func TestRefusals(t *testing.T) {
	leaf, ca, root := newChain(t)
	crt, key := leaf.crt(), leaf.pkcs8()
	keyDER := must(x509.MarshalPKCS8PrivateKey(leaf.key))
	edited := func(edit func(*x509.Certificate)) *v1.Secret { return ca.issue("web", leaf.key, edit).secret() }
	under := func(ca pair) *v1.Secret { return secret(ca.issue("web", leaf.key).crt()+ca.crt(), key) }
	short, edwards := must(rsa.GenerateKey(rand.Reader, 1024)), ed25519.NewKeyFromSeed(make([]byte, 32))
	encrypted := pem.EncodeToMemory(&pem.Block{
		Type: "EC PRIVATE KEY", Headers: map[string]string{"Proc-Type": "4,ENCRYPTED"}, Bytes: keyDER,
	})
	// The identifiers of ECDSA with SHA-256 and with SHA-224 differ in their last byte.
	withSHA224 := bytes.ReplaceAll(leaf.Raw, []byte{0xce, 0x3d, 4, 3, 2}, []byte{0xce, 0x3d, 4, 3, 1})
	for _, test := range []struct {
		secret *v1.Secret
		want   string
	}{
		{&v1.Secret{Type: v1.SecretTypeOpaque, Data: leaf.secret().Data}, `its type is "Opaque"`},
		{&v1.Secret{Type: v1.SecretTypeTLS}, "tls.crt is missing"},
		{secret(crt, "\n"), "tls.key is missing"},
		{secret(key, crt), "tls.crt has no CERTIFICATE"},
		{secret(crt, crt), "tls.key has no PRIVATE KEY"},
		{secret(string(leaf.Raw), key), "tls.crt is not PEM"},
		{secret(crt, base64.StdEncoding.EncodeToString([]byte(key))), "tls.key is not PEM"},
		{secret(crt+ca.crt()[:200], key), "tls.crt has a PEM block that is damaged"},
		{secret(crt+ca.crt()[200:], key), "tls.crt has a PEM block that is damaged"},
		{secret(crt, key[:60]+"!"+key[61:]), "tls.key has a PEM block that is damaged"},
		{secret(crt+block("CERTIFICATE", keyDER), key), "block 2 of tls.crt is not a valid certificate"},
		{secret(crt, block("PRIVATE KEY", keyDER[:len(keyDER)-1])), "tls.key is damaged"},
		{secret(crt, key+ca.pkcs8()), "tls.key has 2 private keys"},
		{secret(crt, ca.pkcs8()), "does not match"},
		{secret(crt, block("ENCRYPTED PRIVATE KEY", keyDER)), "tls.key is encrypted"},
		{secret(crt, string(encrypted)), "tls.key is encrypted"},
		{secret(crt+strings.Repeat("#", 64<<10), key), "the limit is 65536"},
		{ca.issue("web", short).secret(), "tls.key is an RSA key of 1024 bits"},
		{ca.issue("web", edwards).secret(), "Ed25519"},
		{ca.issue("web", ecKey(elliptic.P224())).secret(), "P-224"},
		{edited(signedWithSHA1), `"CN=web" in tls.crt is signed with ECDSA-SHA1`},
		{under(root.issue("old", ca.key, signedWithSHA1)), `"CN=old" in tls.crt is signed with ECDSA-SHA1`},
		{under(root.issue("root", ca.key, signedWithSHA1)), `"CN=root" in tls.crt is signed with ECDSA-SHA1`},
		{secret(block("CERTIFICATE", withSHA224), key), "signed with an unusual algorithm"},
		{under(root.issue("old", short)), `"CN=old" in tls.crt has an RSA key of 1024 bits`},
		{edited(func(c *x509.Certificate) { c.NotAfter = time.Unix(1e9, 0) }), "expired at 2001-09-09T01:46:40Z"},
		{edited(func(c *x509.Certificate) { c.NotBefore = c.NotBefore.Add(6 * time.Minute) }), "not valid until"},
		{edited(func(c *x509.Certificate) { c.Subject, c.DNSNames = pkix.Name{}, nil }), "neither a common name"},
		{edited(func(c *x509.Certificate) { c.DNSNames = slices.Repeat(c.DNSNames, 1000) }), "the limit is 12288"},
	} {
		_, err := certificate.Parse(test.secret)
		if err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), "; ") {
			t.Errorf("got %v, want %q and a remedy", err, test.want)
			continue
		}
		for piece := range slices.Chunk(test.secret.Data["tls.key"], 16) {
			if len(piece) == 16 && strings.Contains(err.Error(), string(piece)) {
				t.Errorf("%q repeats a part of tls.key", err)
			}
		}
	}
}

func TestTheLargestChainFitsBarbican(t *testing.T) {
	leaf, _, root := newChain(t)
	chain, crt := []pair{leaf}, leaf.crt()
	for {
		link := root.issue("ca", root.key)
		if _, err := certificate.Parse(secret(crt+link.crt(), leaf.pkcs8())); err != nil {
			break
		}
		chain, crt = append(chain, link), crt+link.crt()
	}
	size := base64.StdEncoding.EncodedLen(len(wantChain(t, secret(crt, leaf.pkcs8()), chain...)))
	if size < 16000 || size > 20000 {
		t.Errorf("%d certificates make a payload of %d bytes", len(chain), size)
	}
}

func TestPrintingNeverShowsTheKey(t *testing.T) {
	leaf, ca, _ := newChain(t)
	show := func(p pair) string {
		parsed := must(certificate.Parse(p.secret()))
		// With the public fields alike, only the key could tell two certificates apart.
		parsed.Fingerprint, parsed.NotAfter = "", time.Time{}
		text := string(must(json.Marshal(parsed))) + dump.ForHash(parsed)
		for _, verb := range strings.Fields("%v %+v %#v %s %q %x %d") {
			text += fmt.Sprintf(verb+verb, *parsed, struct{ hidden certificate.Certificate }{*parsed})
		}
		return text
	}
	if first, second := show(leaf), show(ca.issue("web", ca.key)); first != second {
		t.Errorf("the output depends on the key:\n%s\n%s", first, second)
	}
}
