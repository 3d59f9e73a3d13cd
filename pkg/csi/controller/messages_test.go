package controller

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestARefusedClaimIsToldWhatToChange(t *testing.T) {
	run(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.Gigabytes: 5}}, func(f *fixture) {
		fails(f, f.CreateVolume, csicall.Create("a", csicall.Class("type", "fsat")), codes.InvalidArgument,
			`no volume type "fsat"; the project has `, "parameter type", "request req-")
		fails(f, f.CreateVolume, csicall.Create("a", csicall.Class("availability", "az9")), codes.InvalidArgument,
			`no volume zone "az9"; Cinder has `, "parameter availability", "request req-")
		fails(f, f.CreateVolume, csicall.Create("a", csicall.Class("encrypted", "maybe")), codes.InvalidArgument,
			"correct the StorageClass")
		fails(f, f.CreateVolume, csicall.Create("a", csicall.Size(6)), codes.ResourceExhausted, "have the quota raised")
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "volumes"), Status: 403})
		fails(f, f.CreateVolume, csicall.Create("a"), codes.PermissionDenied, "the user in cloud.conf")
	})
}

func TestARefusedAttachIsToldWhatToChange(t *testing.T) {
	run(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.ServerDisks: 2}}, func(f *fixture) {
		taken, free := f.attached(), f.create("free")
		fails(f, f.ControllerPublishVolume, csicall.Publish(free, f.first), codes.ResourceExhausted,
			"node-volume-attach-limit")
		fails(f, f.ControllerPublishVolume, csicall.Publish(taken, f.second), codes.FailedPrecondition,
			"one Node at a time", "Stop the pod")
		fails(f, f.ControllerPublishVolume, csicall.Publish(absentID, f.second), codes.NotFound, "project and region")
		fails(f, f.ControllerPublishVolume, csicall.Publish("my volume", f.second), codes.InvalidArgument,
			"spec.csi.volumeHandle")
	})
}
