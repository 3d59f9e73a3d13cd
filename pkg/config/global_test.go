package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
)

func TestIncompleteLoginsNameTheMissingKey(t *testing.T) {
	for keys, want := range map[string]string{
		"password=p":                         "username: is missing",
		"username=u password=p":              "user-domain-name: is missing",
		"user-id=u password=p tenant-name=t": "tenant-domain-name: is missing",
		"token=t tenant-name=t":              "tenant-domain-name: is missing",
		"application-credential-id=a":        "application-credential-secret: is missing",
		"application-credential-secret=s":    "application-credential-id: is missing",
		"application-credential-name=a application-credential-secret=s": "username: is missing",
		"trust-id=t trustee-id=u":         "trustee-password: is missing",
		"user-id=u password-file=/absent": "password-file: /absent: cannot be read",

		"user-id=u password=p":                                        "",
		"token=t tenant-id=t":                                         "",
		"trust-id=t trustee-id=u trustee-password=p":                  "",
		"trust-id=t user-id=u password=p":                             "",
		"application-credential-id=a application-credential-secret=s": "",
		"auth-url=https://k/v2.0 username=u password=p tenant-name=t": "",
	} {
		t.Run(keys, func(t *testing.T) {
			source := conf("[Global]\nauth-url=https://k\n" + strings.ReplaceAll(keys, " ", "\n"))
			if want == "" {
				loads(t, source)
			} else {
				fails(t, source, want)
			}
		})
	}
}

func TestBadAuthURLIsNotQuoted(t *testing.T) {
	for _, url := range []string{"keystone:5000", "https://demo:hunter2@keystone"} {
		fails(t, conf(login+"auth-url="+url), "auth-url: the value is not an http or https URL")
	}
}

func TestSecretFromAFileIsVerbatim(t *testing.T) {
	f := files{"cloud.conf": login + "password=\npassword-file=/p", "/p": " a#b;\"c\\ \r\n"}
	if got := loads(t, f.source("cloud.conf")).Cloud.Password; got != ` a#b;"c\ ` {
		t.Errorf("got %q", string(got))
	}
	f["cloud.conf"] = login + "password-file=/p"
	fails(t, f.source("cloud.conf"), "password is set too")
}

func keyPair(t *testing.T) (certificate, key string) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, _ := x509.MarshalPKCS8PrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
}

func TestTLSFiles(t *testing.T) {
	certificate, key := keyPair(t)
	_, otherKey := keyPair(t)
	with := func(keys string) Source {
		return files{
			"cloud.conf": login + keys, "cert": certificate, "key": key, "other": otherKey,
		}.source("cloud.conf")
	}
	got := loads(t, with("cafilecontents=loses\nca-file=cert\ncert-file=cert\nkey-file=key")).Cloud
	if got.CACertificates != certificate || got.ClientCertificate != certificate || string(got.ClientKey) != key {
		t.Errorf("got %+v", got)
	}
	fails(t, with("ca-file=key\ncert-file=cert\nkey-file=other"), "ca-file: holds no certificate",
		"cert-file: is not a PEM certificate for the key")
	fails(t, with("ca-file=absent"), "cloud.conf:7: [Global] ca-file: absent: cannot be read")
	loads(t, with("cert-file=cert"), "has no effect without key-file")
}
