package e2e

import (
	"net/http"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework/csicall"
)

func TestVolumeLeftReservedIsFreedAfterTenMinutes(t *testing.T) {
	if os.Getenv("MOORLINE_E2E_SLOW") == "" {
		t.Skip("it waits ten minutes: set MOORLINE_E2E_SLOW=1. The controller's tests cover the same in simulated time")
	}
	v := newVolumeScene(t, newScenario(t))
	first, second, zone := v.twoServersInOneZone()
	id := v.create("stuck", csicall.InZones(zone))
	// What an attach leaves behind when Nova fails between its two steps.
	err := v.API.Do(t.Context(), openstack.Request{
		Service: openstack.Volume, Op: "attachment_create", Method: http.MethodPost, Path: "attachments",
		Microversion: openstack.Version{Major: 3, Minor: 27},
		Body:         openstack.Wrap("attachment", csicall.Pairs("volume_uuid", id, "instance_uuid", first)),
	}, nil)
	if err != nil {
		t.Fatal(err)
	}

	refusedCSI(t, v.ControllerPublishVolume, csicall.Publish(id, second), codes.FailedPrecondition,
		"Nova has no such attachment")
	v.expect(id, cinder.Reserved, 0)
	time.Sleep(10 * time.Minute)
	callCSI(t, v.ControllerPublishVolume, csicall.Publish(id, second))
	v.expect(id, cinder.InUse, 1)

	callCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(id, second))
	callCSI(t, v.DeleteVolume, csicall.Delete(id))
	v.expectNothingLeft()
}
