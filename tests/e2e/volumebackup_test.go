package e2e

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/csicall"
)

func TestVolumeIsBackedUpInChainsAndRestored(t *testing.T) {
	v := newVolumeScene(t, newScenario(t))
	server := v.CreateServers(1)[0]
	source := v.create("source", csicall.InZones(server.Zone))
	callCSI(t, v.ControllerPublishVolume, csicall.Publish(source, server.ID))
	var backups []string
	for _, name := range []string{"full", "incremental", "full-again"} {
		id := v.readySnapshot(name, source, "type", "backup", "full-every", "2")
		if backup, err := v.cinder.Backup(t.Context(), id); err != nil || backup.SnapshotID != "" ||
			backup.Incremental != (name == "incremental") {
			t.Errorf("backup %s is %+v (%v)", name, backup, err)
		}
		backups = append(backups, id)
	}
	if metadata := v.expect(source, cinder.InUse, 1).Metadata; len(metadata) != 3 {
		t.Errorf("the backups left metadata on the volume: %v", metadata)
	}
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(source, server.ID))
	callCSI(t, v.DeleteVolume, csicall.Delete(source))

	refusedCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(backups[0]), codes.FailedPrecondition, "incremental")
	for _, id := range []string{backups[1], backups[0], backups[2]} {
		// A backup is also the way to another zone and type.
		options := []csicall.Option{
			csicall.FromSnapshot(id), csicall.Size(2), csicall.InZones(v.Seed.Zones[1]),
			csicall.Class("type", secondVolumeType()),
		}
		restored := v.create(id, options...)
		if again := v.create(id, options...); again != restored {
			t.Errorf("a retry gave volume %s, not %s", again, restored)
		}
		if volume := v.expect(restored, cinder.Available, 0); volume.Zone != v.Seed.Zones[1] {
			t.Errorf("restored as %+v", volume)
		}
		callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(id))
		callCSI(t, v.DeleteVolume, csicall.Delete(restored))
	}
	v.expectNothingLeft()
}

func TestVolumeOutlivesAFailedBackupWhichIsNotRepeated(t *testing.T) {
	v := newVolumeScene(t, newScenario(t))
	// The second zone has no backup service.
	id := v.create("data", csicall.InZones(v.Seed.Zones[1]))
	req := csicall.Snapshot(v.named("backup"), id, "type", "backup")
	backup := callCSI(t, v.CreateSnapshot, req).GetSnapshot().GetSnapshotId()
	v.Eventually("the backup has failed", func() error {
		if _, err := tryCSI(t, v.CreateSnapshot, req); err == nil ||
			!strings.Contains(err.Error(), "Service not found") {
			return errors.Join(errors.New("not yet"), err)
		}
		return nil
	})
	v.expect(id, cinder.Available, 0)
	callCSI(t, v.ControllerExpandVolume, csicall.Expand(id, 2))

	v.Eventually("an operator has deleted the backup", func() error {
		if err := v.cinder.DeleteBackup(t.Context(), backup); !openstack.IsNotFound(err) {
			return errors.Join(errors.New("still there"), err)
		}
		return nil
	})
	v.ControllerClient = v.StartCSIController(framework.Launch{}).Controller
	refusedCSI(t, v.CreateSnapshot, req, codes.Internal, "take another")
	callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(backup))
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
	v.expectNothingLeft()
}

func TestVolumeBackupRemembersItsEncryption(t *testing.T) {
	v := newVolumeScene(t, newScenario(t))
	luks := csicall.Class("encryption", contract.LUKS)
	source := v.create("source", luks)
	for _, kind := range []string{"snapshot", "backup"} {
		id := v.readySnapshot(kind, source, "type", kind)
		refusedCSI(t, v.CreateVolume, csicall.Create(v.named(kind), csicall.FromSnapshot(id)), codes.InvalidArgument,
			"encryption: luks")
		callCSI(t, v.DeleteVolume, csicall.Delete(v.create(kind, csicall.FromSnapshot(id), luks)))
		callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(id))
	}
	callCSI(t, v.DeleteVolume, csicall.Delete(source))
	v.expectNothingLeft()
}

// A backup that names a container and counts no objects is taken for Ceph's.
func TestVolumeWithAnOldCephBackupIsBackedUpThroughAClone(t *testing.T) {
	if !framework.RealCloudAsked() {
		t.Skip("pkg/csi/volume covers this on the fake")
	}
	v := newVolumeScene(t, newScenario(t))
	source := v.create("source")
	snapshot := v.readySnapshot("snapshot", source)
	old, err := openstack.Fetch[cinder.Backup](t.Context(), v.API, openstack.Request{
		Service: openstack.Volume, Op: "backup_create", Method: http.MethodPost, Path: "backups",
		Body: openstack.Wrap("backup",
			csicall.Pairs("volume_id", source, "snapshot_id", snapshot, "container", "backups")),
	}, "backup")
	if err != nil {
		t.Fatal(err)
	}
	v.Eventually("the old backup is ready", func() error {
		if backup, err := v.cinder.Backup(t.Context(), old.ID); backup.Status != cinder.Available {
			return errors.Join(errors.New(string(backup.Status)), err)
		}
		return nil
	})
	callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(snapshot))

	id := v.readySnapshot("new", source, "type", "backup", "incremental", "true")
	if backup, err := v.cinder.Backup(t.Context(), id); err != nil || backup.VolumeID == source || backup.Incremental {
		t.Errorf("the new backup is %+v (%v)", backup, err)
	}
	if left := v.Leftovers(); len(left) != 2 {
		t.Errorf("the cloud has %v, want the volume and its new backup", left)
	}
	callCSI(t, v.DeleteVolume, csicall.Delete(v.create("restored", csicall.FromSnapshot(id))))
	callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(old.ID))
	callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(id))
	callCSI(t, v.DeleteVolume, csicall.Delete(source))
	v.expectNothingLeft()
}
