package controller

import (
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestDeleteSaysWhatStandsInItsWay(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		fails(f, f.DeleteVolume, csicall.Delete(f.attached()), codes.FailedPrecondition, f.first)

		source := f.create("source")
		fails(f, f.DeleteVolume, csicall.Delete(source), codes.FailedPrecondition,
			f.readySnapshot("nightly", source), "nightly")

		broken := f.create("broken")
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("DELETE", "^volumes"), Times: 1, EndInError: true})
		for range 2 {
			fails(f, f.DeleteVolume, csicall.Delete(broken), codes.FailedPrecondition, "error_deleting",
				"administrator")
		}
	})
}

func TestDeleteTakesOnlyCindersOwnNotFound(t *testing.T) {
	each(t, map[string]string{"of the delete": "DELETE", "of the wait": "GET"}, func(f *fixture, method string) {
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall(method, "^volumes"), ProxyPage: true})
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		fails(f, f.DeleteVolume, csicall.Delete(id), codes.Unavailable)
		f.heal()
		must(f, f.DeleteVolume, csicall.Delete(id))
		f.expectCounts(0, 0, 0)
	})
}

func TestDeleteOutlastsItsLostReply(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.cloud.Inject(fakecloud.Fault{
			Match: cinderCall("DELETE", "^volumes"), Times: 1, AfterEffect: true, Status: 502,
		})
		must(f, f.DeleteVolume, csicall.Delete(f.create("a")))
		f.expectCounts(0, 0, 0)
	})
}

func TestFailedExpansionIsNoSuccess(t *testing.T) {
	run(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.Gigabytes: 5}}, func(f *fixture) {
		id := f.create("a", csicall.Size(2))
		if got := must(f, f.ControllerExpandVolume, csicall.Expand(id, 1)).GetCapacityBytes(); got != 2*csicall.GiB {
			t.Errorf("a volume that is big enough answered %d", got)
		}
		fails(f, f.ControllerExpandVolume, csicall.Expand(id, 6), codes.ResourceExhausted)
		fails(f, f.ControllerExpandVolume, csicall.Expand(absentID, 2), codes.NotFound)
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "action"), EndInError: true})
		fails(f, f.ControllerExpandVolume, csicall.Expand(id, 3), codes.FailedPrecondition, "error_extending",
			"failed to extend")
	})
}

func TestMicroversionsAreNegotiated(t *testing.T) {
	run(t, fakecloud.Options{MaxVersions: map[fakecloud.Service]string{fakecloud.BlockStorage: "3.15"}},
		func(f *fixture) {
			id := f.create("a")
			must(f, f.ControllerExpandVolume, csicall.Expand(id, 2))
			backup := f.readySnapshot("b", id, "type", "backup")
			fails(f, f.CreateVolume, csicall.Create("c", csicall.FromSnapshot(backup)), codes.FailedPrecondition,
				"3.47", "3.15")
			fails(f, f.ControllerExpandVolume, csicall.Expand(f.attached(), 2), codes.FailedPrecondition, "3.42")
		})
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.settings.IgnoreVolumeMicroversion = true
		fails(f, f.ControllerExpandVolume, csicall.Expand(f.attached(), 2), codes.FailedPrecondition,
			"ignore-volume-microversion")
		f.expectWrites(0)
	})
}

func TestAttributesClassDecidesTheType(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.cloud.AddVolumeType("slow", false)
		id := f.create("a", csicall.Class("type", "fast"), func(req *csi.CreateVolumeRequest) {
			req.MutableParameters = csicall.Pairs("type", "slow")
		})
		if got := f.volume(id).Type; got != "slow" {
			t.Errorf("created as %s", got)
		}
		fails(f, f.ControllerModifyVolume, csicall.Retype(id, "gold"), codes.InvalidArgument, "fast")
		fails(f, f.ControllerModifyVolume,
			&csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: csicall.Pairs("tpye", "fast")},
			codes.InvalidArgument, "tpye")

		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "action"), Times: 1, EndInError: true})
		fails(f, f.ControllerModifyVolume, csicall.Retype(id, "fast"), codes.Internal, "weighted backend")

		f.cloud.ResetRequests()
		f.cloud.Configure(func(o *fakecloud.Options) { o.Delays.Volume = 4 * time.Minute })
		fails(f, f.ControllerModifyVolume, csicall.Retype(id, "fast"), codes.DeadlineExceeded, "retyping")
		must(f, f.ControllerModifyVolume, csicall.Retype(id, "fast"))
		if got := f.volume(id).Type; got != "fast" {
			t.Errorf("retyped to %s", got)
		}
		f.expectWrites(1)
	})
}

func TestOnlySafeCapabilitiesAreConfirmed(t *testing.T) {
	type question struct {
		volumeType string
		capability *csi.VolumeCapability
		confirmed  bool
	}
	each(t, map[string]question{
		"one node":           {"fast", csicall.Filesystem("ext4", csicall.ReadWriteOncePod), true},
		"shared block":       {"multiattach", csicall.Block(csicall.ReadWriteMany), true},
		"shared, wrong type": {"fast", csicall.Block(csicall.ReadWriteMany), false},
		"shared filesystem":  {"multiattach", csicall.Filesystem("ext4", csicall.ReadWriteMany), false},
	}, func(f *fixture, c question) {
		reply := must(f, f.ValidateVolumeCapabilities, &csi.ValidateVolumeCapabilitiesRequest{
			VolumeId:           f.cloud.AddVolume(fakecloud.VolumeSpec{Type: c.volumeType}).ID,
			VolumeCapabilities: []*csi.VolumeCapability{c.capability},
		})
		if (reply.GetConfirmed() != nil) != c.confirmed || (reply.GetMessage() == "") != c.confirmed {
			f.t.Errorf("answered %v", reply)
		}
	})
}

func TestHealthFollowsCindersStatus(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		well, used, idle := f.attached(), f.attached(), f.create("idle")
		f.setStatus(used, "error_extending")
		f.setStatus(idle, "error")
		want := map[string]csi.VolumeHealthErrorType{
			used: csi.VolumeHealthErrorType_DEGRADED, idle: csi.VolumeHealthErrorType_INACCESSIBLE,
		}
		entries := must(f, f.ControllerListVolumeHealth, &csi.ControllerListVolumeHealthRequest{}).GetEntries()
		for _, entry := range entries {
			if entry.GetHealthStatuses()[0].GetStatus() != want[entry.GetVolumeId()] {
				t.Errorf("listed %v", entry)
			}
		}
		health := must(f, f.ControllerGetVolumeHealth,
			&csi.ControllerGetVolumeHealthRequest{VolumeId: well}).GetVolumeHealth()
		if len(entries) != 2 || len(health.GetHealthStatuses()) > 0 {
			t.Errorf("listed %v, and for a sound volume answered %v", entries, health)
		}
	})
}

func TestExpansionThatLosesARaceWithAnAttachGoesOn(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.create("a")
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "action"), Times: 1, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { f.cloud.AttachVolume(f.first, id) })
		must(f, f.ControllerExpandVolume, csicall.Expand(id, 2))
		if size := f.volume(id).Size; size != 2 {
			t.Errorf("the volume has %d GiB", size)
		}
	})
}
