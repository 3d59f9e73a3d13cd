package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/csicall"
)

func TestVolumeIsCopiedToAnotherTypeInItsOwnZone(t *testing.T) {
	v := newVolumeScene(t, newScenario(t))
	near, far := v.Seed.Zones[0], v.Seed.Zones[1]
	source := v.create("source", csicall.InZones(far))
	snapshot := v.readySnapshot("snapshot", source)
	for _, from := range []csicall.Option{csicall.FromVolume(source), csicall.FromSnapshot(snapshot)} {
		class := csicall.Class("type", secondVolumeType())
		refusedCSI(t, v.CreateVolume, csicall.Create(v.named("copy"), from, class, csicall.InZones(near)),
			codes.ResourceExhausted, fmt.Sprintf("in zone %q", far))
		id := v.create("copy", from, class, csicall.InZones(near, far))
		if copied := v.expect(id, cinder.Available, 0); copied.Type != secondVolumeType() || copied.Zone != far {
			t.Errorf("the copy is %+v", copied)
		}
		callCSI(t, v.DeleteVolume, csicall.Delete(id))
	}
	refusedCSI(t, v.CreateVolume, csicall.Create(v.named("plain"), csicall.Class("encrypted", "true")),
		codes.InvalidArgument, "does not encrypt")
	refusedCSI(t, v.CreateVolume,
		csicall.Create(v.named("far"), csicall.Class("availability", far), csicall.InZones(near)),
		codes.ResourceExhausted, far)
	callCSI(t, v.DeleteSnapshot, csicall.DeleteSnapshot(snapshot))
	callCSI(t, v.DeleteVolume, csicall.Delete(source))
	v.expectNothingLeft()
}

func TestVolumeIsNotStrandedByAnAttachThatOutlivesItsSender(t *testing.T) {
	s := newScenario(t)
	server, plugin := s.CreateServers(1)[0], s.StartCSIController(framework.Launch{})
	v := newVolumeScene(t, s)
	id := v.create("data", csicall.InZones(server.Zone))
	// The attach reaches Nova only after its sender has died and the detach has twice heard of nothing.
	asked := make(chan struct{}, 100)
	s.Proxy.Intercept(func(_ http.ResponseWriter, r cloudproxy.Request) bool {
		switch attachments := strings.HasSuffix(r.Path, "os-volume_attachments"); {
		case attachments && r.IsWrite():
			plugin.Kill()
			for range 3 {
				select {
				case <-asked:
				case <-t.Context().Done():
				}
			}
		case attachments:
			asked <- struct{}{}
		}
		return false
	})
	if _, err := tryCSI(t, plugin.Controller.ControllerPublishVolume, csicall.Publish(id, server.ID)); err == nil {
		t.Fatal("the attach was answered")
	}
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, server.ID))
	v.expect(id, cinder.Available, 0)
	if writes := fmt.Sprint(s.Proxy.Writes()); !strings.Contains(writes, "os-volume_attachments/"+id) {
		t.Errorf("the detach did not wait for the attach: %s", writes)
	}
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
}

func TestVolumeCarriesItsNamesAndCountsAgainstTheQuota(t *testing.T) {
	s := newScenario(t)
	identity, err := s.API.Identity(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	plugin := s.StartCSIController(framework.Launch{Args: []string{"--volume-metadata=site=${pvc.namespace}"}})
	v := &volumeScene{Framework: s, ControllerClient: plugin.Controller, t: t, cinder: cinder.New(s.API)}
	made := callCSI(t, v.CreateVolume, csicall.Create(v.named("data"), csicall.InZones(s.Seed.Zones[0]),
		csicall.Class("csi.storage.k8s.io/pvc/name", "data", "csi.storage.k8s.io/pvc/namespace", "shop",
			"description", "Claim ${pvc.name}", "appendVolumeMetadata", `{"team":"shop"}`, "type", secondVolumeType()),
		func(req *csi.CreateVolumeRequest) {
			req.GetAccessibilityRequirements().GetPreferred()[0].Segments["region"] = identity.Region
		})).GetVolume()
	id := made.GetVolumeId()
	callCSI(t, v.ControllerModifyVolume,
		&csi.ControllerModifyVolumeRequest{
			VolumeId: id, MutableParameters: csicall.Pairs("metadata/team", "${pvc.name}"),
		})
	if got := v.expect(id, cinder.Available, 0); got.Description != "Claim data" || got.Metadata["site"] != "shop" ||
		got.Metadata["team"] != "data" || made.GetAccessibleTopology()[0].GetSegments()["region"] != identity.Region {
		t.Errorf("created %+v as %v", got, made)
	}

	for _, zone := range s.Seed.Zones {
		if room := callCSI(t, v.GetCapacity, &csi.GetCapacityRequest{
			AccessibleTopology: &csi.Topology{Segments: csicall.Pairs(contract.ZoneKey, zone)},
		}); room.GetAvailableCapacity() < csicall.GiB {
			t.Errorf("zone %s has %v", zone, room)
		}
	}
	page, err := plugin.Get(t.Context(), "/metrics")
	used := `moorline_csi_quota_used{cloud="",resource="gigabytes",volume_type="` + secondVolumeType() + `"} `
	if !strings.Contains(page, used) || strings.Contains(page, used+"0\n") {
		t.Errorf("the metrics lack %s (%v)", used, err)
	}
	if reads := strings.Count(fmt.Sprint(s.Proxy.Requests()), "os-quota-sets"); reads != 1 {
		t.Errorf("%d reads of the quota", reads)
	}
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
}

func TestVolumeAwaitingTransferNamesTheRemedy(t *testing.T) {
	if !framework.RealCloudAsked() {
		t.Skip("the fake has no transfers; the controller's tests set the status")
	}
	v := newVolumeScene(t, newScenario(t))
	server := v.CreateServers(1)[0]
	id := v.create("data", csicall.InZones(server.Zone))
	request := openstack.Request{
		Service: openstack.Volume, Op: "transfer", Method: http.MethodPost, Path: "os-volume-transfer",
		Body: openstack.Wrap("transfer", csicall.Pairs("volume_id", id)),
	}
	transfer, err := openstack.Fetch[framework.Named](t.Context(), v.API, request, "transfer")
	if err != nil {
		t.Fatal(err)
	}
	refusedCSI(t, v.ControllerPublishVolume, csicall.Publish(id, server.ID), codes.FailedPrecondition,
		"cancel the transfer")
	refusedCSI(t, v.DeleteVolume, csicall.Delete(id), codes.FailedPrecondition, "cancel the transfer")
	request.Method, request.Path, request.Body = http.MethodDelete, openstack.Path(request.Path, transfer.ID), nil
	if err := v.API.Do(t.Context(), request, nil); err != nil {
		t.Fatal(err)
	}
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
}

func TestVolumeOfAnEncryptedTypeIsPublishedAsEncrypted(t *testing.T) {
	volumeType := os.Getenv("MOORLINE_E2E_ENCRYPTED_TYPE")
	if volumeType == "" {
		t.Skip("set MOORLINE_E2E_ENCRYPTED_TYPE; the controller's tests cover the same on the fake")
	}
	v := newVolumeScene(t, newScenario(t))
	server := v.CreateServers(1)[0]
	id := v.create("data", csicall.InZones(server.Zone), csicall.Class("type", volumeType, "encrypted", "true"))
	refusedCSI(t, v.ControllerModifyVolume, csicall.Retype(id, secondVolumeType()), codes.InvalidArgument,
		"name an encrypted type")
	published := callCSI(t, v.ControllerPublishVolume, csicall.Publish(id, server.ID)).GetPublishContext()
	if !contract.IsSet(published, contract.Encrypted) {
		t.Errorf("published %v", published)
	}
	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, server.ID))
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
	v.expectNothingLeft()
}
