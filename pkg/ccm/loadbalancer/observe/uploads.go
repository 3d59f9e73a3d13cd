package observe

import (
	"context"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/barbican"
)

// uploadsAge spares Barbican a list for each batch of pods.
const uploadsAge = time.Minute

// recentUpload is one that a list may still lack.
type recentUpload struct {
	barbican.Secret
	at time.Time
}

// mayHaveUploads keeps Barbican out of the way of Services that never used a Secret. Only a published
// Service has a record to say so.
func (r *reader) mayHaveUploads(service *model.Service) bool {
	record, k := service.Record, r.knownOf(service.Owner.UID)
	unrecorded := record.Format == 1 || record.Format == 0 && (service.Deleting || k.halfMade)
	return len(service.Secrets) > 0 || record.Certificates || k.uploads || r.request.TLSSecrets && unrecorded
}

// readUploads leaves a failure to the next stage, so that it holds up nothing but the certificates.
func (r *reader) readUploads(ctx context.Context) error {
	for _, service := range r.active() {
		if !r.mayHaveUploads(service) {
			continue
		}
		k, maxAge := r.knownOf(service.Owner.UID), uploadsAge
		if r.request.Trigger == model.Refresh || k.outcomeUnknown || k.searched.Equal(r.began) {
			maxAge = 0
		}
		listed, err := r.uploads.Get(ctx, service.Owner.UID, maxAge)
		own := slices.DeleteFunc(slices.Clone(listed), func(s barbican.Secret) bool {
			return !service.Owner.Owns(s.Name)
		})
		for _, recent := range k.recentUploads {
			if time.Since(recent.at) < uploadsAge+listLag && !slices.ContainsFunc(own, hasID(recent.ID)) {
				own = append(own, recent.Secret)
			}
		}
		r.found(service).Uploads = listing(own, err)
	}
	return ctx.Err()
}

func hasID(id string) func(barbican.Secret) bool {
	return func(secret barbican.Secret) bool { return secret.ID == id }
}

func (o *Observer) recordUpload(write model.Write) {
	uid := write.Service
	deletion, deletes := write.Action.(model.DeleteSecretAction)
	if !deletes && write.Err != nil {
		o.expect(model.Secrets, uid, "", write)
	}
	o.learn(uid, func(k *known) {
		k.uploads = true
		k.recentUploads = slices.DeleteFunc(slices.Clone(k.recentUploads), func(recent recentUpload) bool {
			return recent.ID == deletion.ID && write.Err == nil
		})
		if write.Secret.ID != "" {
			k.recentUploads = append(k.recentUploads, recentUpload{write.Secret, time.Now()})
		}
	})
	if write.Err != nil {
		o.uploads.Forget(uid)
		return
	}
	o.uploads.Update(uid, func(all []barbican.Secret) []barbican.Secret {
		if deletes {
			return slices.DeleteFunc(slices.Clone(all), hasID(deletion.ID))
		}
		return append(slices.Clone(all), write.Secret)
	})
}
