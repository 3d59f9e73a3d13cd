package controller

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (f *fixture) addCloud(name string) *fakecloud.Cloud {
	other := fakecloud.New(fakecloud.Options{Seed: 7})
	f.restart(func(o *Options) { o.Clouds[name] = f.client(other) })
	return other
}

func TestWrongCloudIsNoSuccess(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		east := f.addCloud("east")
		inEast := csicall.Pairs("cloud", "east\n")
		id := f.create("a", func(req *csi.CreateVolumeRequest) { req.Secrets = inEast })
		take := csicall.Snapshot("s", id)
		take.Secrets = inEast
		snapshot := must(f, f.CreateSnapshot, take).GetSnapshot().GetSnapshotId()
		f.expectCounts(0, 0, 0)

		wrong := csicall.Pairs("cloud", "")
		fails(f, f.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: id, Secrets: wrong},
			codes.FailedPrecondition, `"east"`)
		fails(f, f.ControllerUnpublishVolume, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, Secrets: wrong},
			codes.FailedPrecondition, `"east"`)
		fails(f, f.DeleteSnapshot, &csi.DeleteSnapshotRequest{SnapshotId: snapshot, Secrets: wrong},
			codes.FailedPrecondition, `"east"`)
		fails(f, f.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: id, Secrets: csicall.Pairs("cloud", "west")},
			codes.InvalidArgument, "--cloud-name")
		must(f, f.ControllerGetVolume, &csi.ControllerGetVolumeRequest{VolumeId: id})
		must(f, f.DeleteVolume, csicall.Delete(absentID))

		east.Inject(fakecloud.Fault{Status: 503})
		fails(f, f.DeleteVolume, csicall.Delete(id), codes.Unavailable, `"east"`)
		fails(f, f.ControllerGetVolume, &csi.ControllerGetVolumeRequest{VolumeId: id}, codes.Unavailable)
		must(f, f.DeleteVolume, csicall.Delete(f.create("unaffected")))
	})
}

func TestListWalksEveryCloudAtAnyPageSize(t *testing.T) {
	run(t, fakecloud.Options{PageSize: 2}, func(f *fixture) {
		east := f.addCloud("east:1")
		var want []string
		for range 3 {
			want = append(want, f.attached(), east.AddVolume(fakecloud.VolumeSpec{}).ID)
		}
		slices.Sort(want)
		for size := range int32(8) {
			var got []string
			for req := (&csi.ListVolumesRequest{MaxEntries: size}); ; {
				page := must(f, f.ListVolumes, req)
				for _, entry := range page.GetEntries() {
					got = append(got, entry.GetVolume().GetVolumeId())
				}
				if size > 0 && len(page.GetEntries()) > int(size) || size == 0 && page.GetNextToken() != "" {
					t.Errorf("size %d gave %v", size, page)
				}
				if req.StartingToken = page.GetNextToken(); req.StartingToken == "" {
					break
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("size %d listed %v, want %v", size, got, want)
			}
		}
		for _, token := range []string{absentID, ":west", "a&limit=1"} {
			fails(f, f.ListVolumes, &csi.ListVolumesRequest{StartingToken: token}, codes.Aborted)
		}
	})
}

func TestListIsOneRequest(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		for range 20 {
			f.attached()
		}
		for _, entry := range must(f, f.ListVolumes, &csi.ListVolumesRequest{}).GetEntries() {
			if !slices.Equal(entry.GetStatus().GetPublishedNodeIds(), []string{f.first}) {
				t.Errorf("listed %v", entry)
			}
		}
		if requests := f.cloud.Requests(); len(requests) != 2 {
			t.Errorf("want a login and a list, got %v", requests)
		}
	})
}

const regionKey = "topology.kubernetes.io/region"

func inRegions(regions ...string) csicall.Option {
	return func(req *csi.CreateVolumeRequest) {
		var topologies []*csi.Topology
		for _, region := range regions {
			topologies = append(topologies,
				&csi.Topology{Segments: csicall.Pairs(contract.ZoneKey, "az1", regionKey, region)})
		}
		req.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: topologies, Preferred: topologies}
	}
}

func TestVolumeIsPinnedToTheRegionOfItsCloud(t *testing.T) {
	type choice struct {
		secret  map[string]string
		regions []string
		inEast  bool
		pinned  string
	}
	east := csicall.Pairs("cloud", "east")
	each(t, map[string]choice{
		"by the cloud's name":        {nil, []string{"east", "West-1"}, true, "east"},
		"by its region":              {nil, []string{"West-1", "east"}, false, "West-1"},
		"the Secret wins":            {east, []string{"West-1", "east"}, true, "east"},
		"the Secret, unknown labels": {east, []string{"r2", "r1"}, true, "r2"},
		"unknown labels":             {nil, []string{"r1", "r2"}, false, "r1"},
	}, func(f *fixture, c choice) {
		other := fakecloud.New(fakecloud.Options{Seed: 7})
		f.restart(func(o *Options) { o.Clouds["east"], o.Regions = f.client(other), csicall.Pairs("", "West 1") })
		made := f.provision("a", inRegions(c.regions...), func(req *csi.CreateVolumeRequest) { req.Secrets = c.secret })
		got := made.GetAccessibleTopology()
		if inEast := other.Snapshot().Volumes.Len() == 1; inEast != c.inEast || len(got) != 1 ||
			!maps.Equal(got[0].GetSegments(), csicall.Pairs(contract.ZoneKey, "az1", regionKey, c.pinned)) {
			f.t.Errorf("in the east: %t, pinned to %v", inEast, got)
		}
	})
}

func TestTopologyThatChoosesNoCloudIsRefused(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.restart(func(o *Options) {
			o.Clouds["east"], o.Clouds["west"] = o.Clouds[""], f.client(fakecloud.New(fakecloud.Options{Seed: 7}))
			delete(o.Clouds, "")
		})
		fails(f, f.CreateVolume, csicall.Create("a", inRegions("north")), codes.InvalidArgument, "east", "west")
		source := csicall.FromVolume(f.create("source", inRegions("east")))
		fails(f, f.CreateVolume, csicall.Create("a", source, inRegions("west")), codes.ResourceExhausted,
			"east", "west")
		f.create("a", source, inRegions("west", "east"))
		f.expectCounts(2, 0, 0)
	})
}

func TestCallsWithNoSecretFindTheCloudByIDWhileAnotherHangs(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		east := f.addCloud("east")
		server, id := east.AddServer(fakecloud.ServerSpec{Name: "east"}).ID, f.create("a", inRegions("east"))
		f.readySnapshot("here", f.create("here"))
		snapshot := f.readySnapshot("s", id)
		if all := must(f, f.ListSnapshots, &csi.ListSnapshotsRequest{}).GetEntries(); len(all) != 2 {
			t.Errorf("listed %v", all)
		}
		f.cloud.Inject(fakecloud.Fault{Hang: true})
		started := time.Now()
		must(f, f.ControllerPublishVolume, csicall.Publish(id, server))
		must(f, f.ControllerExpandVolume, csicall.Expand(id, 2))
		must(f, f.ControllerModifyVolume, csicall.Retype(id, "fast"))
		if listed := f.listByID(snapshot); len(listed) != 1 {
			t.Errorf("listed %v", listed)
		}
		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, server))
		must(f, f.DeleteSnapshot, csicall.DeleteSnapshot(snapshot))
		must(f, f.DeleteVolume, csicall.Delete(id))
		if left := east.Snapshot().Volumes.Len(); left > 0 || time.Since(started) > 30*time.Second {
			t.Errorf("%d volumes left after %s", left, time.Since(started))
		}
	})
}
