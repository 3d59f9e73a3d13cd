package volume

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func onEachStore(t *testing.T, test func(f *fixture, ceph bool)) {
	t.Helper()
	for name, ceph := range map[string]bool{"ceph": true, "swift": false} {
		t.Run(name, func(t *testing.T) {
			run(t, fakecloud.CinderOptions{CephBackups: ceph}, func(f *fixture) { test(f, ceph) })
		})
	}
}

// backUp asks until the backup is ready or has failed. It returns the ID in both cases.
func (f *fixture) backUp(name string, fullEvery int) (id string, err error) {
	for ; ; time.Sleep(2 * time.Second) {
		backup, err := f.CreateSnapshot(f.ctx(), SnapshotRequest{
			Name: name, VolumeID: f.volumeID, Backup: true, Force: true, Incremental: true, FullEvery: fullEvery,
		})
		if err != nil || backup.Ready() {
			if err == nil && backup.VolumeID != f.volumeID {
				f.t.Errorf("the backup is of volume %s", backup.VolumeID)
			}
			return backup.ID, err
		}
	}
}

func (f *fixture) soundBackup(name string, fullEvery int) string {
	f.t.Helper()
	id, err := f.backUp(name, fullEvery)
	f.must(err)
	return id
}

func (f *fixture) failedBackup(name string) string {
	f.t.Helper()
	f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "^backups$"), Times: 1, EndInError: true})
	id, err := f.backUp(name, 0)
	f.fails(err, Failed, "take another")
	return id
}

// oldBackup is made from a snapshot, as earlier releases and cloud-provider-openstack make them.
func (f *fixture) oldBackup(name string, incremental bool) string {
	common := fmt.Sprintf(`"name":%q,"description":%q,"volume_id":%q`, name, description, f.volumeID)
	snapshot := f.post("snapshot", "%s", common)
	return f.post("backup", `%s,"snapshot_id":%q,"incremental":%t`, common, snapshot, incremental)
}

func (f *fixture) expectRestorable(ids ...string) {
	f.t.Helper()
	for _, id := range ids {
		if data := f.cloud.RestoredData(id); data != id {
			f.t.Errorf("backup %s restores the data of %q", id, data)
		}
	}
}

func TestEveryBackupIsRestorableAndAFailedOneHarmsNothing(t *testing.T) {
	onEachStore(t, func(f *fixture, _ bool) {
		f.must(f.attach(f.volumeID, f.first))
		first, second := f.soundBackup("1", 0), f.soundBackup("2", 0)
		failed, third := f.failedBackup("3"), f.soundBackup("4", 0)
		f.must(f.DeleteSnapshot(f.ctx(), failed))
		f.expectRestorable(first, second, third)
		f.fails(f.DeleteSnapshot(f.ctx(), first), Blocked, "incremental")
		f.must(f.DeleteSnapshot(f.ctx(), second))
		f.must(f.DeleteSnapshot(f.ctx(), first))
		f.expectRestorable(third)
		f.expectStatus(f.volumeID, "in-use")
		f.expectCounts(1, 0, 1)
	})
}

func TestFullEveryAndGrowthEndAChain(t *testing.T) {
	onEachStore(t, func(f *fixture, _ bool) {
		var kinds string
		for i := range 9 {
			if i == 7 {
				_, err := f.Expand(f.ctx(), f.volumeID, 2)
				f.must(err)
			}
			id := f.soundBackup(fmt.Sprint(i), 3)
			kinds += map[bool]string{true: "i", false: "F"}[f.cloud.Snapshot().Backups.Get(id).Incremental]
		}
		if kinds != "FiiFiiFFi" {
			f.t.Errorf("the backups were %s", kinds)
		}
	})
}

func TestBackupWithNoServiceLeavesTheVolumeUsable(t *testing.T) {
	run(t, fakecloud.CinderOptions{BackupZones: []string{"az2"}}, func(f *fixture) {
		id, err := f.backUp("b", 0)
		f.fails(err, Failed, "Service not found")
		f.must(f.attach(f.volumeID, f.first))
		f.must(f.DeleteSnapshot(f.ctx(), id))
		f.expectCounts(1, 0, 0)
	})
}

func TestRunningBackupHoldsUpDetachAndOtherSnapshots(t *testing.T) {
	run(t, fakecloud.CinderOptions{}, func(f *fixture) {
		f.must(f.attach(f.volumeID, f.first))
		f.cloud.Configure(func(o *fakecloud.Options) { o.Delays.Snapshot = 10 * time.Minute })
		_, err := f.CreateSnapshot(f.ctx(), SnapshotRequest{Name: "b", VolumeID: f.volumeID, Backup: true, Force: true})
		f.must(err)
		f.must(f.attach(f.volumeID, f.first))
		_, err = f.CreateSnapshot(f.ctx(), SnapshotRequest{Name: "s", VolumeID: f.volumeID, Force: true})
		f.fails(err, Pending, "its backup ends")
		f.fails(f.Detach(f.ctx(), f.volumeID, f.first), Pending, "its backup ends")
		f.must(f.retry(func(ctx context.Context) error { return f.Detach(ctx, f.volumeID, f.first) }))
		f.expectStatus(f.volumeID, "available")
	})
}

func TestNewBackupsSpareAnOldOne(t *testing.T) {
	onEachStore(t, func(f *fixture, ceph bool) {
		old := f.oldBackup("old", false)
		f.must(f.DeleteSnapshot(f.ctx(), f.failedBackup("failed")))
		first, second := f.soundBackup("1", 0), f.soundBackup("2", 0)
		f.expectRestorable(old, first, second)
		f.expectCounts(1, 1, 3)
		if clones := f.cloud.Count(cinderCall("POST", "^volumes$")); (clones > 0) != ceph {
			f.t.Errorf("%d clones", clones)
		}
		f.must(f.DeleteSnapshot(f.ctx(), old))
		f.expectRestorable(first, second)
		f.expectCounts(1, 0, 2)
	})
}

func TestTemporaryCloneNeverStays(t *testing.T) {
	for name, end := range map[string]func(f *fixture, req SnapshotRequest) (backups int){
		"over quota": func(f *fixture, req SnapshotRequest) int {
			f.cloud.Configure(func(o *fakecloud.Options) { o.Quotas = map[fakecloud.Quota]int{fakecloud.Backups: 1} })
			_, err := f.CreateSnapshot(f.ctx(), req)
			f.fails(err, 0, "BackupLimitExceeded")
			return 1
		},
		"deleted while running": func(f *fixture, req SnapshotRequest) int {
			backup, err := f.CreateSnapshot(f.ctx(), req)
			f.must(err)
			f.must(f.DeleteSnapshot(f.ctx(), backup.ID))
			return 1
		},
		"a crash after each write": func(f *fixture, req SnapshotRequest) int {
			for ready := false; !ready; time.Sleep(time.Minute) {
				ctx, crash := context.WithCancel(f.ctx())
				remove := f.cloud.OnWrite(func(fakecloud.Request) { crash() })
				backup, err := f.CreateSnapshot(ctx, req)
				ready = err == nil && backup.Ready()
				remove()
				f.restart()
			}
			return 2
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, fakecloud.CinderOptions{CephBackups: true}, func(f *fixture) {
				f.oldBackup("old", false)
				f.expectCounts(1, 1, end(f, SnapshotRequest{Name: "b", VolumeID: f.volumeID, Backup: true}))
			})
		})
	}
}

func TestFailedOldBackupOnCephOutlastsTheSoundOne(t *testing.T) {
	run(t, fakecloud.CinderOptions{CephBackups: true}, func(f *fixture) {
		sound, failed := f.oldBackup("sound", false), f.oldBackup("failed", true)
		f.fails(f.DeleteSnapshot(f.ctx(), failed), Blocked, sound)
		f.expectRestorable(sound)

		// Each now stands in the other's way.
		f.fails(f.DeleteSnapshot(f.ctx(), sound), Blocked, "Incremental")
		f.must(f.DeleteSnapshot(f.ctx(), failed))
		f.must(f.DeleteSnapshot(f.ctx(), sound))
		f.expectCounts(1, 0, 0)
	})
}

func TestOldBackupThatLostItsDataIsNeitherRestoredNorDeletedFirst(t *testing.T) {
	onEachStore(t, func(f *fixture, ceph bool) {
		first := f.oldBackup("1", false)
		f.must(f.cloud.Do(fakecloud.BlockStorage, "DELETE", "backups/"+f.oldBackup("2", false), nil, nil))
		third := f.oldBackup("3", false)
		_, restoreErr := f.Create(f.ctx(), CreateRequest{Name: "a", MinGiB: 1, SnapshotID: first})
		if deleteErr := f.DeleteSnapshot(f.ctx(), first); ceph {
			f.fails(restoreErr, Blocked, third)
			f.fails(deleteErr, Blocked, third)
		} else {
			f.must(restoreErr)
			f.must(deleteErr)
		}
		f.expectRestorable(third)
		_, err := f.Create(f.ctx(), CreateRequest{Name: "b", MinGiB: 1, SnapshotID: third})
		f.must(err)
	})
}

func TestOnlyTheDriversOwnTemporarySnapshotsAreRemoved(t *testing.T) {
	run(t, fakecloud.CinderOptions{}, func(f *fixture) {
		f.post("snapshot", `"name":"b","volume_id":%q,"metadata":{%q:"blue"}`, f.volumeID, ClusterKey)
		kept := f.post("snapshot", `"name":"b","volume_id":%q`, f.volumeID)
		f.soundBackup("b", 0)
		f.must(f.DeleteSnapshot(f.ctx(),
			f.post("backup", `"description":%q,"volume_id":%q,"snapshot_id":%q`, description, f.volumeID, kept)))
		if f.expectCounts(1, 1, 1); f.cloud.Snapshot().Snapshots.Get(kept) == nil {
			t.Error("the user's snapshot is gone")
		}
	})
}
