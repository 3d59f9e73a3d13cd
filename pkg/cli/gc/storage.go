package gc

import (
	"context"
	"errors"
	"strings"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// readStorage lists what the CSI driver made for a cluster. None of it gets a way to be removed.
func readStorage(ctx context.Context, cloud *openstack.Client, cluster string) ([]Orphan, error) {
	if has, err := cloud.Has(ctx, openstack.Volume); !has {
		return nil, err
	}
	client := cinder.New(cloud)
	volumes, volumesErr := client.Volumes(ctx)
	snapshots, snapshotsErr := client.Snapshots(ctx)
	backups, backupsErr := client.Backups(ctx)
	if openstack.KindOf(backupsErr) == openstack.Forbidden {
		// Many clouds offer no backups, and say so by policy.
		backupsErr = nil
	}
	var marked []Orphan
	add := func(kind, id, name, ownerKey string, created openstack.Time, metadata map[string]string) {
		if value, ok := metadata[volume.ClusterKey]; ok && value == cluster {
			owner := strings.Trim(metadata[ownerKey+"/namespace"]+"/"+metadata[ownerKey+"/name"], "/")
			marked = append(marked,
				Orphan{
					Kind: kind, ID: id, Name: name, Owner: owner, Created: created.Time,
					Kept: "it holds data; delete it by hand",
				})
		}
	}
	for _, v := range volumes {
		add("volume", v.ID, v.Name, "csi.storage.k8s.io/pvc", v.CreatedAt, v.Metadata)
	}
	for _, s := range snapshots {
		add("snapshot", s.ID, s.Name, "csi.storage.k8s.io/volumesnapshot", s.CreatedAt, s.Metadata)
	}
	for _, b := range backups {
		add("backup", b.ID, b.Name, "csi.storage.k8s.io/volumesnapshot", b.CreatedAt, b.Metadata)
	}
	return marked, errors.Join(volumesErr, snapshotsErr, backupsErr)
}

func (v *scan) storage() {
	for _, orphan := range v.cloud.storage {
		if !v.live.storage.Has(orphan.ID) {
			v.add(orphan)
		}
	}
}
