package plan

import (
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
)

// managesCertificates goes on while a replacement waits, or the served certificate would expire.
func (p planner) managesCertificates() bool {
	return p.want.Scope == model.Everything || p.want.Moving() && p.want.Outgoing.Editable
}

func (p planner) uploadCertificates() {
	for _, upload := range p.want.Uploads {
		if upload.ID != "" {
			continue
		}
		fingerprint := upload.Certificate.Fingerprint
		action := model.CreateSecretAction{
			Name: p.want.UploadName(upload.Secret, fingerprint), Certificate: upload.Certificate,
		}
		step := model.NewStep(model.Key{Service: p.want.Owner.UID, Op: model.UploadCertificate, Target: fingerprint},
			action, "upload the certificate of Secret %s to Barbican", upload.Secret)
		step.Blocked = p.awaitLists(p.want.Found.Unanswered)
		if _, planned := p.index[step.Key]; !planned {
			p.uploaded = p.add(step, p.uploaded)
		}
	}
}

// uploadFor gives the step before which the listener's certificates have no references.
func (p planner) uploadFor(want model.Listener) []model.Key {
	if want.AwaitsUpload {
		return []model.Key{p.uploaded}
	}
	return nil
}

// deleteCertificates deletes the uploads that are neither wanted nor in use. Octavia loads every listener's
// certificates at each change of a load balancer, so a missing one would break them all. Those in use go
// after the leaving steps, if there are any.
func (p planner) deleteCertificates(leaving []model.Key) {
	found := p.want.Found
	if err := found.Uploads.Err; err != nil && p.want.Deleting {
		if kind := openstack.KindOf(err); kind == openstack.Forbidden || kind == openstack.NoService {
			p.notify(model.Warning("LoadBalancerCleanupSkipped", "This login cannot list certificates in Barbican, so "+
				"any that were uploaded are left for `kubectl openstack gc`. The cloud said: %v", err))
		} else {
			p.problem("list the uploaded certificates in Barbican: %w", err)
		}
	}
	// A busy load balancer does not show its listeners.
	hides := func(lb *model.Use) bool { return lb.Busy() && lb.Claim.Joined() }
	if len(found.Uploads.Items) == 0 || !p.listsAreComplete() || slices.ContainsFunc(p.want.Uses(), hides) {
		return
	}
	used := certificatesOf(found.Balancers)
	for _, upload := range found.Uploads.Items {
		wanted := slices.ContainsFunc(p.want.Uploads, func(u model.Upload) bool { return u.ID == upload.ID })
		if wanted || used.Has(upload.ID) && len(leaving) == 0 {
			continue
		}
		key := model.Key{Service: p.want.Owner.UID, Op: model.DeleteCertificate, Target: upload.ID}
		// The Secret holds all that is lost, so the deletion limit has no say.
		p.cleanUp(model.NewStep(key, model.DeleteSecretAction{ID: upload.ID},
			"delete certificate %s from Barbican", upload.ID), leaving...)
	}
}

// listsAreComplete is false while one may lack what a request without an answer, or the last process, has made.
func (p planner) listsAreComplete() bool {
	return p.want.Found.Unanswered.IsZero() && p.want.Found.Inherited.IsZero()
}

// certificatesOf gives the IDs that listeners have, or would have if a replacement of theirs were undone.
func certificatesOf(balancers []*model.Balancer) sets.Set[string] {
	ids := sets.New[string]()
	note := func(first string, more []string) {
		for _, ref := range append([]string{first}, more...) {
			ids.Insert(path.Base(ref))
		}
	}
	for _, lb := range balancers {
		for _, listener := range lb.Listeners {
			note(listener.Certificate, listener.SNICertificates)
		}
		for i := range lb.Pools {
			if old, _, found := previousListener(lb.Pools[i : i+1]); found {
				note(old.Certificate, old.SNICertificates)
			}
		}
	}
	return ids
}

// lacksCommonName reports whether one of the Service's certificates is of the kind that Octavia refuses
// before 2024.1.
func (p planner) lacksCommonName() bool {
	return slices.ContainsFunc(p.want.Uploads, func(u model.Upload) bool { return u.Certificate.CommonName == "" })
}
