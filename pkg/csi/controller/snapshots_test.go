package controller

import (
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func eachKind(t *testing.T, test func(f *fixture, kind string)) {
	t.Helper()
	each(t, map[string]string{"snapshot": "snapshot", "backup": "backup"}, test)
}

func (f *fixture) listByID(id string) []*csi.ListSnapshotsResponse_Entry {
	return must(f, f.ListSnapshots, &csi.ListSnapshotsRequest{SnapshotId: id}).GetEntries()
}

func TestSnapshotAnswersNotReadyInsteadOfBlocking(t *testing.T) {
	eachKind(t, func(f *fixture, kind string) {
		source := f.attached()
		fails(f, f.CreateSnapshot, csicall.Snapshot("s", source, "type", kind, "force-create", "F"),
			codes.FailedPrecondition, "force-create")
		parameters := []string{"type", kind, "metadata/keep", "30d"}
		early := must(f, f.CreateSnapshot, csicall.Snapshot("s", source, parameters...)).GetSnapshot()
		if listed := f.listByID(early.GetSnapshotId()); early.GetReadyToUse() || len(listed) != 1 ||
			listed[0].GetSnapshot().GetReadyToUse() {
			f.t.Errorf("answered %v and listed %v", early, listed)
		}
		f.restart()
		id := f.readySnapshot("s", source, parameters...)
		if listed := f.listByID(id); id != early.GetSnapshotId() || !listed[0].GetSnapshot().GetReadyToUse() {
			f.t.Errorf("%s was first %s, and is listed as %v", id, early.GetSnapshotId(), listed)
		}
		var metadata map[string]string
		if state := f.cloud.Snapshot(); kind == "backup" {
			f.expectCounts(1, 0, 1)
			metadata = state.Backups.Get(id).Metadata
		} else {
			metadata = state.Snapshots.Get(id).Metadata
		}
		if metadata[volume.ClusterKey] != testCluster || metadata["keep"] != "30d" {
			f.t.Errorf("metadata: %v", metadata)
		}
		fails(f, f.CreateSnapshot, csicall.Snapshot("s", f.create("other"), parameters...), codes.AlreadyExists)
		for range 2 {
			must(f, f.DeleteSnapshot, csicall.DeleteSnapshot(id))
			f.expectCounts(2, 0, 0)
		}
	})
}

func TestFailedSnapshotIsReportedAndCanBeDeleted(t *testing.T) {
	eachKind(t, func(f *fixture, kind string) {
		req := csicall.Snapshot("s", f.create("a"), "type", kind)
		// The first reply is lost, so the caller still has to learn the ID.
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "^"+kind+"s$"), Times: 1, EndInError: true})
		must(f, f.CreateSnapshot, req)
		f.restart()
		time.Sleep(time.Minute)
		told := must(f, f.CreateSnapshot, req).GetSnapshot()
		if told.GetReadyToUse() {
			f.t.Error("a failed snapshot is ready")
		}
		fails(f, f.CreateSnapshot, req, codes.Internal, told.GetSnapshotId(), "take another")
		fails(f, f.CreateVolume, csicall.Create("b", csicall.FromSnapshot(told.GetSnapshotId())),
			codes.FailedPrecondition, "error")
		must(f, f.DeleteSnapshot, csicall.DeleteSnapshot(told.GetSnapshotId()))
		f.expectCounts(1, 0, 0)
	})
}

func TestSnapshotIsTakenOnceDespiteLostRepliesAndLaggingLists(t *testing.T) {
	eachKind(t, func(f *fixture, kind string) {
		source := f.create("a")
		f.cloud.Configure(func(o *fakecloud.Options) { o.ListLag = 8 * time.Second })
		f.cloud.Inject(fakecloud.Fault{
			Match: cinderCall("POST", "^"+kind+"s$"), Times: 1, AfterEffect: true, Status: 504,
		})
		fails(f, f.CreateSnapshot, csicall.Snapshot("s", source, "type", kind), codes.Unavailable)
		f.readySnapshot("s", source, "type", kind)
		f.readySnapshot("t", source, "type", kind)
		f.readySnapshot("t", source, "type", kind)
		if posts := f.cloud.Count(cinderCall("POST", "^"+kind+"s$")); posts != 2 {
			f.t.Errorf("%d creates for two names", posts)
		}
	})
}

func TestVanishedSnapshotIsNotTakenAgainAfterARestart(t *testing.T) {
	eachKind(t, func(f *fixture, kind string) {
		source := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		req := csicall.Snapshot("s", source, "type", kind)
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "^"+kind+"s$"), Times: 1, EndInError: true})
		id := must(f, f.CreateSnapshot, req).GetSnapshot().GetSnapshotId()
		time.Sleep(time.Minute)
		if err := f.cloud.Do(fakecloud.BlockStorage, "DELETE", kind+"s/"+id, nil, nil); err != nil {
			f.t.Fatal(err)
		}
		time.Sleep(time.Minute)
		f.restart()
		fails(f, f.CreateSnapshot, req, codes.Internal, id, "take another")
		f.expectCounts(1, 0, 0)

		must(f, f.DeleteSnapshot, csicall.DeleteSnapshot(id))
		f.readySnapshot("next", source, "type", kind)
		if left := f.volume(source).Metadata; len(left) > 0 {
			f.t.Errorf("left on the volume: %v", left)
		}
	})
}

func TestFailedBackupLookupIsNotADeletion(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.readySnapshot("s", f.create("a"), "type", "backup")
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("GET", "^backups"), Status: 500})
		fails(f, f.DeleteSnapshot, csicall.DeleteSnapshot(id), codes.Unavailable)
		fails(f, f.ListSnapshots, &csi.ListSnapshotsRequest{SnapshotId: id}, codes.Unavailable)
	})
}

func TestSnapshotThatCinderKeepsNamesItsDependant(t *testing.T) {
	run(t, fakecloud.Options{DependentClones: true}, func(f *fixture) {
		id := f.readySnapshot("s", f.create("a"))
		restored := f.create("restored", csicall.FromSnapshot(id))
		fails(f, f.DeleteSnapshot, csicall.DeleteSnapshot(id), codes.FailedPrecondition, restored)
		must(f, f.DeleteVolume, csicall.Delete(restored))
		must(f, f.DeleteSnapshot, csicall.DeleteSnapshot(id))
		f.expectCounts(1, 0, 0)
	})
}

func TestFailedSnapshotDeletionIsSeen(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.readySnapshot("s", f.create("a"))
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("DELETE", "^snapshots"), Times: 1, EndInError: true})
		for range 2 {
			fails(f, f.DeleteSnapshot, csicall.DeleteSnapshot(id), codes.FailedPrecondition, "error_deleting",
				"openstack volume snapshot set")
		}
	})
}

func TestSnapshotsOfOneVolumeArePagedEvenIfTheFilterIsIgnored(t *testing.T) {
	run(t, fakecloud.Options{IgnoreFilters: true}, func(f *fixture) {
		ours, other := f.create("ours"), f.create("other")
		for _, name := range []string{"a", "b", "c"} {
			f.readySnapshot(name, ours)
			f.readySnapshot(name+"-other", other)
		}
		seen := map[string]bool{}
		for req := (&csi.ListSnapshotsRequest{SourceVolumeId: ours, MaxEntries: 1}); ; {
			page := must(f, f.ListSnapshots, req)
			for _, entry := range page.GetEntries() {
				if seen[entry.GetSnapshot().GetSnapshotId()] = true; entry.GetSnapshot().GetSourceVolumeId() != ours ||
					len(page.GetEntries()) > 1 {
					t.Errorf("listed %v", page)
				}
			}
			if req.StartingToken = page.GetNextToken(); req.StartingToken == "" {
				break
			}
		}
		if len(seen) != 3 {
			t.Errorf("listed %d snapshots, want 3", len(seen))
		}
	})
}
