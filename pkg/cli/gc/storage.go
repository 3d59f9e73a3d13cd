package gc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

// readStorage adds what CSI drivers made, by the name of their cluster. None of it gets a way to be removed.
func readStorage(ctx context.Context, cloud *openstack.Client, marked map[string][]Orphan) error {
	if has, err := cloud.Has(ctx, openstack.Volume); !has {
		return err
	}
	client := cinder.New(cloud)
	volumes, volumesErr := client.Volumes(ctx)
	snapshots, snapshotsErr := client.Snapshots(ctx)
	backups, backupsErr := client.Backups(ctx)
	if openstack.KindOf(backupsErr) == openstack.Forbidden {
		// Many clouds offer no backups, and say so by policy.
		backupsErr = nil
	}
	add := func(kind, id, name, ownerKey string, created openstack.Time, metadata map[string]string) {
		if cluster, ok := metadata[volume.ClusterKey]; ok {
			owner := strings.Trim(metadata[ownerKey+"/namespace"]+"/"+metadata[ownerKey+"/name"], "/")
			marked[cluster] = append(marked[cluster],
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
	return errors.Join(volumesErr, snapshotsErr, backupsErr)
}

func (v *scan) storage() {
	for _, cluster := range slices.Sorted(maps.Keys(v.cloud.storage)) {
		unused := slices.DeleteFunc(v.cloud.storage[cluster], func(o Orphan) bool { return v.live.storage.Has(o.ID) })
		switch {
		case v.scope.Volumes && cluster == v.installed.VolumeCluster:
			for _, orphan := range unused {
				v.add(orphan)
			}
		case !v.scope.Certain && len(unused) > 0:
			v.unchecked = append(v.unchecked, fmt.Sprintf("volumes, snapshots and backups of a cluster named %q "+
				"(%d in all). No CSI driver tells this cluster's name, so give --cluster-name", cluster, len(unused)))
		}
	}
}
