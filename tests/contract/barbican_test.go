package contract

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/certificate"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/tests/framework/tlssecret"
)

// uploads are the secrets of one scenario, whose names all hold its UID.
type uploads struct {
	api
	keys *barbican.Client
	uid  string
}

func (s *session) newUploads() uploads {
	// After a "%", the UID's start is the escape of "?".
	uid := "3f" + uuid.NewString()[2:]
	u := uploads{api{session: s, service: openstack.KeyManager}, barbican.New(s.client), uid}
	s.undo = append(s.undo, func() {
		for _, secret := range u.list() {
			u.delete(secret)
		}
	})
	return u
}

func (u uploads) check(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u uploads) store(name string, payload []byte) barbican.Secret {
	u.Helper()
	secret, err := u.keys.CreateSecret(u.Context(), fmt.Sprintf("%s [moorline.io/service=%s]", name, u.uid), payload)
	u.check(err)
	return secret
}

func (u uploads) upload(secret *v1.Secret) barbican.Secret {
	u.Helper()
	parsed, err := certificate.Parse(secret)
	u.check(err)
	bundle, err := parsed.PKCS12()
	u.check(err)
	return u.store(fmt.Sprintf("%s/%s %s", secret.Namespace, secret.Name, parsed.Fingerprint), bundle)
}

func (u uploads) list() []barbican.Secret {
	u.Helper()
	secrets, err := u.keys.Secrets(u.Context(), u.uid)
	u.check(err)
	return secrets
}

func (u uploads) delete(secret barbican.Secret) {
	u.Helper()
	u.check(u.keys.DeleteSecret(u.Context(), secret.ID))
}

const newSecret = `POST secrets {"name":%q,"payload":%q,"payload_content_type":"application/octet-stream",` +
	`"payload_content_encoding":"base64"}`

// These are one scenario, because a Barbican that has just started can fail if its first two requests come together.
func TestBarbican(t *testing.T) {
	onBoth(t, func(s *session) {
		checkSecrets(s)
		checkListenerCertificates(s)
	})
}

func checkSecrets(s *session) {
	u := s.newUploads()
	// The payload's limit applies to its base64.
	stored := []barbican.Secret{u.store("a", make([]byte, 15000)), u.store("b", []byte{0}), u.store("c", []byte{0})}
	u.want(413, newSecret, u.uid, base64.StdEncoding.EncodeToString(make([]byte, 15001)))
	u.want(400, newSecret, strings.Repeat("n", barbican.MaxNameLength+1), "AA==")
	u.want(400, newSecret, u.uid, "")
	if got := u.list(); !slices.Equal(got, stored) {
		s.Errorf("listed %v, want %v", got, stored)
	}
	if created, err := u.keys.Created(u.Context(), stored[0].ID); err != nil || time.Since(created).Abs() > time.Hour {
		s.Errorf("the secret was created at %v: %v", created, err)
	}

	// The filter is a pattern for LIKE, and is URL-decoded twice: "%25" + UID is not "%" and then the UID.
	const list = "GET secrets?sort=created:asc,name:asc&limit=2&offset=%d&name=%s"
	u.want(200, list, 0, u.uid).has("total", "0", "secrets.#", "0")
	u.want(200, list, 0, "%25"+u.uid+"%25").has("total", "0")
	first := u.want(200, list, 0, "%2525"+u.uid+"%25").has("total", "3", "secrets.#", "2")
	if next := first.get("next"); !strings.HasSuffix(next, "/secrets?limit=2&offset=2") {
		s.Errorf("the next page is %s", next)
	}
	u.want(200, list, 2, "%25_"+u.uid[1:]+"%25").has("secrets.0.secret_ref", stored[2].Ref, "next", absent)

	u.delete(stored[0])
	u.want(404, "DELETE secrets/%s", stored[0].ID).is(openstack.NotFound)
	if got := u.list(); !slices.Equal(got, stored[1:]) {
		s.Errorf("listed %v after a delete, want %v", got, stored[1:])
	}
}

func checkListenerCertificates(s *session) {
	u := s.newUploads()
	issue := func(name string) barbican.Secret { return u.upload(tlssecret.New("ns", name, name+".example.com")) }
	const refs = `"default_tls_container_ref":%q,"sni_container_refs":[%q]`
	const renew = `PUT lbaas/listeners/%s {"listener":{` + refs + `}}`
	shop, blog, gone := issue("shop"), issue("blog"), issue("gone")
	u.delete(gone)
	b, _ := s.newBalancer("amphora", `"name":"certificates"`)
	b.settle()

	b.want(400, newListener, b.id, "TERMINATED_HTTPS", fmt.Sprintf(","+refs, shop.Ref, gone.Ref))
	id := b.change(201, newListener, b.id, "TERMINATED_HTTPS", fmt.Sprintf(","+refs, shop.Ref, blog.Ref)).
		get("listener.id")
	serves := func(first, second barbican.Secret) {
		s.Helper()
		b.want(200, "GET lbaas/listeners/%s", id).has("listener.provisioning_status", "ACTIVE",
			"listener.default_tls_container_ref", first.Ref,
			"listener.sni_container_refs.#", "1", "listener.sni_container_refs.0", second.Ref)
	}
	serves(shop, blog)

	// A refused renewal changes nothing.
	b.want(400, renew, id, gone.Ref, blog.Ref).is(openstack.Invalid)
	b.want(400, renew, id, u.store("text", []byte("no bundle")).Ref, blog.Ref).is(openstack.Invalid)
	serves(shop, blog)

	newShop, newBlog := issue("shop"), issue("blog")
	b.change(200, renew, id, newShop.Ref, newBlog.Ref)
	serves(newShop, newBlog)

	// Barbican deletes a secret that is in use, and the listener can still be given another.
	u.delete(newShop)
	u.delete(newBlog)
	b.change(200, renew, id, shop.Ref, blog.Ref)
	serves(shop, blog)

	noCommonName := u.upload(tlssecret.New("ns", "bare", "", "bare.example.com"))
	b.change(byRelease(s, 400, 200), renew, id, noCommonName.Ref, blog.Ref)
	serves(byRelease(s, shop, noCommonName), blog)
}
