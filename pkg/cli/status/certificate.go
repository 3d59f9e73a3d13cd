package status

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// expiryNotice is well past the time at which cert-manager renews a certificate of 90 days.
const expiryNotice = 14 * 24 * time.Hour

// noteExpiry leaves the health alone, since a short-lived certificate is always near its end.
func noteExpiry(o *Object, secrets map[string]model.Secret) {
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		if c := secrets[name].Certificate; c != nil && time.Until(c.NotAfter) < expiryNotice {
			o.because(Healthy, "the certificate in Secret %s expires in %s; check that it will be renewed",
				name, duration.HumanDuration(time.Until(c.NotAfter)))
		}
	}
}

// certificates describes what was uploaded for the Service, by Barbican's ID. It reads no payload, which
// holds the key, so an expiry is known only while the Secret has the same certificate.
func (i inspector) certificates(
	ctx context.Context, service *v1.Service, secrets map[string]model.Secret,
) (map[string]Resource, error) {
	if !model.RecordOf(service).Certificates {
		return nil, nil
	}
	owner := model.Identify(service, i.Cluster).Owner
	uploads, err := barbican.New(i.Cloud()).Secrets(ctx, owner.UID)
	byID := map[string]Resource{}
	for _, upload := range uploads {
		words := strings.Fields(upload.Name)
		if !owner.Owns(upload.Name) || len(words) < 2 {
			continue
		}
		fingerprint, name := words[0], path.Base(words[1])
		r := Resource{Kind: "certificate", Name: name, ID: upload.ID, State: "its Secret was not read", Health: Unknown}
		if _, read := secrets[name]; read {
			r.State, r.Health = "no longer in its Secret", Waiting
		}
		for _, secret := range secrets {
			if c := secret.Certificate; c != nil && c.Fingerprint == fingerprint {
				r.State, r.Health = "expires "+c.NotAfter.UTC().Format(time.DateOnly), Healthy
			}
		}
		byID[upload.ID] = r
	}
	return byID, err
}

func certificatesOf(listener octavia.Listener, uploads map[string]Resource) (served []Resource) {
	for _, ref := range append([]string{listener.Certificate}, listener.SNICertificates...) {
		if r, uploaded := uploads[path.Base(ref)]; uploaded {
			served = append(served, r)
		}
	}
	return served
}
