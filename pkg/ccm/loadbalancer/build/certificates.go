package build

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// findUploads pairs each good Secret with its copy in Barbican.
func (b builder) findUploads() {
	for _, name := range b.Settings.Secrets() {
		if certificate := b.Secrets[name].Certificate; certificate != nil && b.Found.Uploads.Read {
			upload := model.Upload{Secret: name, Certificate: certificate}
			if ref := b.refOf(certificate.Fingerprint); ref != "" {
				upload.ID = path.Base(ref)
			}
			b.Uploads = append(b.Uploads, upload)
		}
	}
}

// refOf returns "" for a certificate that has not been uploaded. Of several copies it prefers one that a
// listener has, as the listener spells it.
func (b builder) refOf(fingerprint string) (oldest string) {
	for _, upload := range b.Found.Uploads.Items {
		if !strings.HasPrefix(upload.Name, fingerprint+" ") {
			continue
		}
		oldest = cmp.Or(oldest, upload.Ref)
		for _, lb := range b.Uses() {
			for _, listener := range lb.Own {
				for _, ref := range append([]string{listener.Certificate}, listener.SNICertificates...) {
					if path.Base(ref) == upload.ID {
						return ref
					}
				}
			}
		}
	}
	return oldest
}

// useSecrets gives the listener the certificates of its Secrets. With a bad one, the port keeps what it has.
func (b builder) useSecrets(listener *model.Listener, names []string) {
	var refs []string
	for _, name := range names {
		secret := b.Secrets[name]
		if secret.Certificate == nil {
			listener.Err = fmt.Errorf("%s: Secret %s: %w", annotation.TLSSecret, name, secret.Err)
			return
		}
		ref := b.refOf(secret.Certificate.Fingerprint)
		if ref == "" {
			ref, listener.AwaitsUpload = "(the upload of Secret "+name+")", true
		}
		if !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	if len(refs) == 0 {
		return
	}
	if err := b.Found.Uploads.Err; err != nil {
		listener.Err = fmt.Errorf("%s: list the certificates in Barbican: %w", annotation.TLSSecret, err)
	}
	settings := &listener.Settings
	settings.Certificate, settings.SNICertificates = refs[0], slices.Concat(refs[1:], settings.SNICertificates)
}
