package gc

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/ownership"
)

// readUploads lists the certificates that any cluster has uploaded for its Services.
func (r *resources) readUploads(ctx context.Context, s *installation.Installation) error {
	if has, err := s.Cloud().Has(ctx, openstack.KeyManager); !has {
		return err
	}
	var err error
	r.uploads, err = barbican.New(s.Cloud()).Secrets(ctx, "moorline.io/"+string(ownership.Service)+"=")
	if openstack.KindOf(err) != openstack.Forbidden {
		return err
	}
	// Many logins lack Barbican's role, which matters only where certificates can be uploaded.
	if s.MayUseSecrets() {
		r.unchecked = append(r.unchecked, fmt.Sprintf("uploaded certificates: %v", err))
	}
	return nil
}

func (v *scan) certificateOrphans(ctx context.Context, c *cleanup, add orphanAdder) error {
	for _, upload := range v.cloud.uploads {
		owner, ours := c.ownerAmong(func(o ownership.Owner) bool { return o.Owns(upload.Name) })
		if !ours {
			continue
		}
		created, err := barbican.New(v.installed.Cloud()).Created(ctx, upload.ID)
		if openstack.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		name, _, _ := strings.Cut(upload.Name, " [")
		add(Orphan{
			Kind: kindCertificate, ID: upload.ID, Name: name, Owner: describeOwner(owner), Created: created,
			Kept: v.protectsUpload(c, upload, created),
		}, deletion{op: model.DeleteCertificate, target: upload.ID}, "", "a listener that stays uses it")
	}
	return nil
}

// protectsUpload looks at every listener, because the engine sees only the departed Service's load balancers,
// and a restored Service may have adopted one.
func (v *scan) protectsUpload(c *cleanup, upload barbican.Secret, created time.Time) string {
	for _, listener := range v.cloud.listeners {
		uses := slices.ContainsFunc(append([]string{listener.Certificate}, listener.SNICertificates...),
			func(ref string) bool { return path.Base(ref) == upload.ID })
		if uses && !c.has(listener.Tags) {
			return "listener " + listener.ID + " uses it"
		}
	}
	return cmp.Or(v.live.naming(upload.ID), v.tooYoung(openstack.KeyManager, created))
}

// describeOwner gives the UID of a Service of which only a certificate is left, since that does not name it.
func describeOwner(owner ownership.Owner) string {
	if owner.Name == "" {
		return owner.UID
	}
	return owner.String()
}
