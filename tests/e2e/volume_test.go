package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/csicall"
)

func (v *volumeScene) twoServersInOneZone() (first, second, zone string) {
	zone = v.Seed.Zones[0]
	servers := v.BuildServers(nova.NewServer{Name: v.named("first"), Zone: zone},
		nova.NewServer{Name: v.named("second"), Zone: zone})
	return servers[0].ID, servers[1].ID, zone
}

func (v *volumeScene) expectBlank(req *csi.ControllerPublishVolumeRequest, want bool) {
	v.t.Helper()
	got := callCSI(v.t, v.ControllerPublishVolume, req).GetPublishContext()
	if contract.IsSet(got, contract.Blank) != want || got[contract.AttachmentID] == "" {
		v.t.Errorf("published %v, want blank: %t", got, want)
	}
}

func TestVolumeIsAttachedGrownRetypedMovedAndDeleted(t *testing.T) {
	v := newVolumeScene(t, newScenario(t))
	first, second, zone := v.twoServersInOneZone()

	refusedCSI(t, v.CreateVolume, csicall.Create(v.named("typo"), csicall.Class("type", "no-such-type")),
		codes.InvalidArgument, "no-such-type")
	id := v.create("data", csicall.InZones(zone), csicall.Class("metadata/team", "storage"))
	if volume := v.expect(id, cinder.Available, 0); volume.Zone != zone || volume.Metadata["team"] != "storage" {
		t.Errorf("created %+v", volume)
	}

	refusedCSI(t, v.ControllerPublishVolume, csicall.Publish(id, uuid.NewString()), codes.NotFound, "")
	v.expectBlank(csicall.Publish(id, first), true)
	v.expect(id, cinder.InUse, 1)
	refusedCSI(t, v.ControllerPublishVolume, csicall.Publish(id, second), codes.FailedPrecondition, first)
	refusedCSI(t, v.DeleteVolume, csicall.Delete(id), codes.FailedPrecondition, first)
	refusedCSI(t, v.CreateSnapshot, csicall.Snapshot(v.named("hot"), id, "force-create", "false"),
		codes.FailedPrecondition, "force-create")
	callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(v.readySnapshot("hot", id)))
	if !slices.ContainsFunc(callCSI(t, v.ListVolumes, &csi.ListVolumesRequest{}).GetEntries(),
		func(e *csi.ListVolumesResponse_Entry) bool {
			return e.GetVolume().GetVolumeId() == id &&
				slices.Equal(e.GetStatus().GetPublishedNodeIds(), []string{first})
		}) {
		t.Error("the list does not show the volume on its node")
	}

	callCSI(t, v.ControllerExpandVolume, csicall.Expand(id, 2))
	callCSI(t, v.ControllerModifyVolume, csicall.Retype(id, secondVolumeType()))
	if volume := v.expect(id, cinder.InUse, 1); volume.SizeGiB != 2 || volume.Type != secondVolumeType() {
		t.Errorf("after growing and retyping: %+v", volume)
	}

	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, first))
	v.expect(id, cinder.Available, 0)
	v.expectBlank(csicall.Publish(id, second), false)
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, first))
	v.expect(id, cinder.InUse, 1)
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, second))
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
	v.expectNothingLeft()
}

func TestVolumeIsSharedByTwoServers(t *testing.T) {
	v := newVolumeScene(t, newScenario(t))
	first, second, zone := v.twoServersInOneZone()
	refusedCSI(t, v.CreateVolume, csicall.Create(v.named("single"), csicall.For(csicall.Block(csicall.ReadWriteMany))),
		codes.InvalidArgument, multiattachVolumeType())
	id := v.create("shared", csicall.InZones(zone), csicall.Class("type", multiattachVolumeType()),
		csicall.For(csicall.Block(csicall.ReadWriteMany)))

	callCSI(t, v.ControllerPublishVolume, csicall.PublishShared(id, first))
	ext4 := csicall.Publish(id, second)
	ext4.VolumeCapability = csicall.Filesystem("ext4", csicall.ReadWriteMany)
	refusedCSI(t, v.ControllerPublishVolume, ext4, codes.FailedPrecondition, "gets corrupted")
	callCSI(t, v.ControllerPublishVolume, csicall.PublishShared(id, second))
	v.expect(id, cinder.InUse, 2)
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, first))
	v.expect(id, cinder.InUse, 1)
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, ""))
	v.expect(id, cinder.Available, 0)
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
	v.expectNothingLeft()
}

func TestVolumeThatCinderCannotPlaceIsRemovedWithItsReason(t *testing.T) {
	if !framework.RealCloudAsked() {
		t.Skip("it relies on Cinder's own scheduler; the controller's tests cover the same on the fake")
	}
	v := newVolumeScene(t, newScenario(t))
	// More than a back end of the lab can hold.
	_, err := tryCSI(t, v.CreateVolume, csicall.Create(v.named("huge"), csicall.Size(2_000_000)))
	if status.Code(err) == codes.ResourceExhausted {
		t.Skipf("the project's quota stops the volume before the scheduler sees it: %v", err)
	}
	if status.Code(err) != codes.Internal ||
		!strings.Contains(err.Error(), "Could not find any available weighted backend") {
		t.Errorf("got %v, want the scheduler's reason", err)
	}
	v.expectNothingLeft()
}
