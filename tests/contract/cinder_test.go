package contract

import (
	"testing"

	"github.com/moorline/moorline/pkg/openstack"
)

func (s *session) newVolume(attributes string) string {
	s.Helper()
	id, created := s.cinder().create(202, "volumes", `{"volume":{"size":1,%s}}`, attributes)
	created.has("volume.status", "creating")
	s.awaitVolume(id, "available")
	return id
}

func (s *session) awaitVolume(id, status string) reply {
	s.Helper()
	return s.cinder().await("volumes/"+id, "volume.status", status)
}

func TestVolumes(t *testing.T) {
	onBoth(t, func(s *session) {
		c := s.cinder()
		c.want(404, "GET volumes/%s", missingID).is(openstack.NotFound)
		c.want(404, `POST volumes {"volume":{"size":1,"volume_type":"none"}}`)
		c.want(400, `POST volumes {"volume":{"size":1,"availability_zone":"none"}}`)
		id := s.newVolume(`"name":"twin","metadata":{"k":"v"}`)
		twin := s.newVolume(`"name":"twin"`)
		c.want(200, "GET volumes/detail?name=twin").has("volumes.#", "2", "volumes.0.availability_zone", "az1",
			"volumes.0.volume_type", "__DEFAULT__")
		c.want(200, "GET volumes/detail?name=twi").has("volumes.#", "0")
		c.want(200, `GET volumes/detail?metadata={"k":"v"}`).has("volumes.#", "1")
		c.want(200, "GET volumes/detail?name=twin&limit=2").has("volumes_links.0.rel", "next")
		c.want(404, "GET volumes/detail?marker=%s", missingID)
		c.want(400, `POST volumes {"volume":{"size":1,"source_volid":%q,"availability_zone":"az2"}}`, id)

		c.want(400, `POST volumes/%s/action {"os-extend":{"new_size":1}}`, id)
		c.want(202, `POST volumes/%s/action {"os-extend":{"new_size":2}}`, id)
		s.awaitVolume(id, "available").has("volume.size", "2")
		c.want(202, `POST volumes/%s/action {"os-retype":{"new_type":"fast"}}`, id)
		s.awaitVolume(id, "available").has("volume.volume_type", "fast")
		c.want(202, "DELETE volumes/%s", twin)
		c.await("volumes/"+twin, "", "404")
		c.want(404, "GET volumes/detail?marker=%s", twin)
		c.want(200, "GET messages?resource_uuid=%s", id).has("messages.#", "0")
		c.want(200, "GET types")
		c.want(200, "GET limits")
	})
}

func TestSnapshotsAndBackups(t *testing.T) {
	onBoth(t, func(s *session) {
		c, volume := s.cinder(), s.newVolume(`"name":"source"`)
		snapshot, created := c.create(202, "snapshots",
			`{"snapshot":{"name":"s","volume_id":%q,"metadata":{"k":"v"}}}`, volume)
		created.has("snapshot.status", "creating")
		c.await("snapshots/"+snapshot, "snapshot.status", "available")
		c.want(200, "GET snapshots/detail?volume_id=%s", volume).has("snapshots.0.metadata.k", "v",
			"snapshots.0.size", "1")
		c.want(400, "DELETE volumes/%s", volume)
		c.want(200, "GET volumes/%s", s.newVolume(`"snapshot_id":"`+snapshot+`"`)).has("volume.snapshot_id", snapshot)

		const request = `{"backup":{"name":"b","volume_id":%q,"incremental":%t,"metadata":{"k":"v"}}}`
		c.want(400, "POST backups "+request, volume, true)
		full, created := c.create(202, "backups", request, volume, false)
		created.has("backup.status", absent)
		c.await("backups/"+full, "backup.status", "available")
		s.awaitVolume(volume, "available")
		increment, _ := c.create(202, "backups", request, volume, true)
		c.await("backups/"+increment, "backup.status", "available")
		c.want(200, "GET backups/%s", full).has("backup.has_dependent_backups", "true", "backup.metadata.k", "v")
		c.want(400, "DELETE backups/%s", full)
		c.want(200, "GET volumes/%s",
			s.newVolume(`"name":"restored","backup_id":"`+full+`"`)).has("volume.metadata.src_backup_id", full)
	})
}

func TestVolumeMetadataTypesAndQuota(t *testing.T) {
	onBoth(t, func(s *session) {
		c, id := s.cinder(), s.newVolume(`"metadata":{"kept":"1"}`)
		c.want(200, `POST volumes/%s/metadata {"metadata":{"a-b":"1","empty":""}}`, id)
		c.want(200, "DELETE volumes/%s/metadata/a-b", id)
		c.want(404, "DELETE volumes/%s/metadata/a-b", id).is(openstack.NotFound)
		c.want(200, "GET volumes/%s", id).has("volume.metadata.kept", "1", "volume.metadata.empty", "",
			"volume.metadata.a-b", absent, "volume.encrypted", "false")
		c.want(400, `POST volumes {"volume":{"size":1,"source_volid":%q,"volume_type":"fast"}}`, id)
		c.want(200, "GET types/default").has("volume_type.name", "__DEFAULT__")
		identity, err := s.client.Identity(s.Context())
		if err != nil {
			s.Fatal(err)
		}
		c.want(200, "GET os-quota-sets/%s?usage=true", identity.ProjectID).has("quota_set.gigabytes_fast.limit", "-1")
	})
}

func TestBackupWithNoService(t *testing.T) {
	onBoth(t, func(s *session) {
		c, volume := s.cinder(), s.newVolume(`"availability_zone":"az2"`)
		backup, _ := c.create(202, "backups", `{"backup":{"volume_id":%q}}`, volume)
		c.await("backups/"+backup, "backup.status", "error").has("backup.fail_reason",
			"Service not found for creating backup.", "backup.object_count", "0")
		s.awaitVolume(volume, "available")
		c.want(400, `POST backups {"backup":{"volume_id":%q,"incremental":true}}`, volume)
	})
}

func TestAttachments(t *testing.T) {
	onBoth(t, func(s *session) {
		c, n := s.cinder(), s.nova()
		volume, far, shared := s.newVolume(`"name":"near"`), s.newVolume(`"availability_zone":"az2"`),
			s.newVolume(`"volume_type":"multiattach"`)
		first, second := s.boot("first", "1", `"networks":"none"`, "ACTIVE"),
			s.boot("second", "1", `"networks":"none"`, "ACTIVE")
		const attach = `POST servers/%s/os-volume_attachments {"volumeAttachment":{"volumeId":%q}}`
		n.want(400, attach, first, far)
		n.want(404, attach, first, missingID)
		n.at(2, 59).want(400, attach, first, shared)
		n.want(404, "DELETE servers/%s/os-volume_attachments/%s", first, volume).is(openstack.NotFound)
		n.want(200, attach, first, volume).has("volumeAttachment.serverId", first)
		n.want(200, "GET servers/%s/os-volume_attachments", first).has("volumeAttachments.0.volumeId", volume)
		s.awaitVolume(volume, "in-use").has("volume.attachments.0.server_id", first)
		c.want(200, "GET volumes/%s", volume)
		n.want(400, attach, first, volume)
		n.want(400, attach, second, volume)
		c.want(400, "DELETE volumes/%s", volume)
		c.want(400, `POST snapshots {"snapshot":{"volume_id":%q}}`, volume)
		c.at(3, 41).want(400, `POST volumes/%s/action {"os-extend":{"new_size":2}}`, volume)
		record := c.want(200, "GET attachments/detail?volume_id=%s", volume).has("attachments.0.instance", first,
			"attachments.0.status", "attached")
		c.want(409, "DELETE attachments/%s", record.get("attachments.0.id"))
		n.want(202, "DELETE servers/%s/os-volume_attachments/%s", first, volume)
		s.awaitVolume(volume, "available").has("volume.attachments.#", "0")

		stale := c.want(200, `POST attachments {"attachment":{"volume_uuid":%q,"instance_uuid":%q}}`,
			volume, second).get("attachment.id")
		c.want(200, "GET volumes/%s", volume).has("volume.status", "reserved", "volume.attachments.#", "0")
		n.want(400, attach, first, volume)
		c.want(200, "DELETE attachments/%s", stale)
		c.want(200, "GET volumes/%s", volume).has("volume.status", "available")

		for _, server := range []string{first, second} {
			n.want(200, attach, server, shared)
			s.awaitVolume(shared, "in-use")
		}
		n.want(204, "DELETE servers/%s", first)
		c.await("volumes/"+shared, "volume.attachments.#", "1").has("volume.attachments.0.server_id", second)
	})
}
