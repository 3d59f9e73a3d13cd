package simulation

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/tlssecret"
)

const secretKey = "moorline.io/tls-secret"

func secretsResource() schema.GroupVersionResource {
	return v1.SchemeGroupVersion.WithResource("secrets")
}

func secretNames() []string { return []string{"web-tls", "api-tls"} }

func (a *apiServer) secret(name string) *v1.Secret {
	return get[*v1.Secret](a.core, secretsResource(), "default", name)
}

func (r *serviceRecord) secrets() []string {
	return strings.FieldsFunc(r.latest.Annotations[secretKey], func(c rune) bool { return c == ',' })
}

// changeSecret names Secrets in a Service, or renews, breaks or deletes one. The Services share them.
func (w *world) changeSecret(slot, variant int) {
	if w.provider != "amphora" {
		return
	}
	if w.certificates == nil {
		w.certificates, w.uploads = map[string][]byte{}, map[string][]byte{}
		w.mendSecrets()
	}
	named := slices.ContainsFunc(w.services[:], func(r *serviceRecord) bool {
		return r.wanted() && len(r.secrets()) > 0
	})
	switch name := secretNames()[variant/8%2]; {
	case variant%8 < 3 || !named:
		w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string {
			delete(s.Annotations, tlsKey)
			return annotate(s, secretKey, strings.Join(secretNames()[:1+variant/16], ","))
		})
	case variant%8 < 6:
		w.issue(name)
	case variant%8 == 6:
		w.spoil(name)
	default:
		// Barbican fails only here, since only these Services use it.
		const barbican = 4
		w.loseReply(barbican, variant/8)
		w.issue(name)
	}
}

func (w *world) issue(name string) {
	w.journal.note("Secret %s gets a new certificate", name)
	secret := tlssecret.New("default", name, name+".example.com")
	block, _ := pem.Decode(secret.Data[v1.TLSCertKey])
	w.certificates[name] = block.Bytes
	if old := w.api.secret(name); old != nil {
		secret.ObjectMeta = old.ObjectMeta
		w.check(w.api.core.Update(secretsResource(), secret, "default"))
	} else {
		w.api.core.add(secretsResource(), secret)
	}
}

// spoil takes a Secret's key away or, the second time, the Secret.
func (w *world) spoil(name string) {
	secret := w.api.secret(name)
	switch {
	case secret == nil:
	case w.certificates[name] == nil:
		w.journal.note("Secret %s is deleted", name)
		w.check(w.api.core.Delete(secretsResource(), "default", name))
	default:
		w.journal.note("Secret %s loses its key", name)
		secret.Data[v1.TLSPrivateKeyKey], w.certificates[name] = []byte("none"), nil
		w.check(w.api.core.Update(secretsResource(), secret, "default"))
	}
}

func (w *world) mendSecrets() {
	for _, name := range secretNames() {
		if w.certificates != nil && w.certificates[name] == nil {
			w.issue(name)
		}
	}
}

// playRenewal renews or spoils the Secret of a Service that serves it, with a crash on the way.
func (w *world) playRenewal(slot, variant int) {
	if w.provider != "amphora" {
		return
	}
	w.locked(func() {
		if record := w.services[slot]; record == nil || len(record.secrets()) == 0 {
			w.changeSecret(slot, variant&16)
		}
	})
	w.settle()
	record, spoils := w.services[slot], variant%4 == 0
	served := func() (ids []string) {
		w.locked(func() { w.cloud.Edit(func(state *fakecloud.State) { ids = record.certificateIDs(state) }) })
		return ids
	}
	before := served()
	w.locked(func() {
		w.cloud.Edit(func(state *fakecloud.State) { w.promiseService(state, record) })
		w.crashAfterWrite(0, variant/4%4)
		if spoils {
			w.spoil(secretNames()[0])
		} else {
			w.issue(secretNames()[0])
		}
	})
	time.Sleep(70 * time.Second)
	if after := served(); spoils && !slices.Equal(before, after) {
		w.journal.violate(keepsServing, "with a bad Secret, the certificates went from %v to %v", before, after)
	}
	w.endPromises()
}

func certificateIDs(listener *fakecloud.Listener) (ids []string) {
	for _, ref := range append([]string{string(listener.DefaultTLSRef)}, listener.SNIRefs...) {
		if ref != "" {
			ids = append(ids, path.Base(ref))
		}
	}
	return ids
}

func (r *serviceRecord) certificateIDs(state *fakecloud.State) (ids []string) {
	for _, listener := range r.listeners(state) {
		ids = append(ids, certificateIDs(listener)...)
	}
	return ids
}

// checkCertificatesExist matters because Octavia loads all of a load balancer's certificates at each change to it.
func (w *world) checkCertificatesExist(state *fakecloud.State, cause string) {
	for _, listener := range state.Listeners.Where(func(l *fakecloud.Listener) bool { return l.DefaultTLSRef != "" }) {
		if listener.ProvisioningStatus == "PENDING_DELETE" ||
			state.LoadBalancers.Get(listener.LoadBalancers[0].ID).ProvisioningStatus == "PENDING_DELETE" {
			continue
		}
		for _, id := range certificateIDs(listener) {
			if state.Certificates.Get(id) == nil {
				w.journal.violate(keepsServing, "after %s, certificate %s of %s is gone", cause, id, listener.Name)
			}
		}
	}
}

// certificateDifferences opens the uploads that a listener has, and compares them with the Secrets.
func (w *world) certificateDifferences(
	state *fakecloud.State, record *serviceRecord, listener *fakecloud.Listener,
) []string {
	if len(record.secrets()) == 0 || listener.Protocol != "TERMINATED_HTTPS" {
		return nil
	}
	ids := certificateIDs(listener)
	if slices.EqualFunc(ids, record.secrets(), func(id, name string) bool {
		if upload := state.Certificates.Get(id); upload != nil && w.uploads[id] == nil {
			if _, leaf, _, err := pkcs12.DecodeChain(upload.Payload, ""); err == nil {
				w.uploads[id] = leaf.Raw
			}
		}
		return bytes.Equal(w.uploads[id], w.certificates[name])
	}) {
		return nil
	}
	return []string{fmt.Sprintf("serves %v on port %d, which are not its Secrets", ids, listener.ProtocolPort)}
}
