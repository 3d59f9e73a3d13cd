package controller

import (
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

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

		fails(f, f.DeleteVolume, csicall.Delete(id), codes.FailedPrecondition, `"east"`)
		fails(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first), codes.FailedPrecondition, `"east"`)
		fails(f, f.DeleteSnapshot, csicall.DeleteSnapshot(snapshot), codes.FailedPrecondition, `"east"`)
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
