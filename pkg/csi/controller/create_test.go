package controller

import (
	"context"
	"maps"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (f *fixture) addNamed(name string) string {
	return f.cloud.AddVolume(fakecloud.VolumeSpec{
		Name: name, Metadata: csicall.Pairs(volume.ClusterKey, testCluster),
	}).ID
}

func TestCreateWaitsForAnAvailableVolumeAndIsRepeatable(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		options := []csicall.Option{csicall.Bytes(csicall.GiB+1, 0),
			csicall.Class("type", "fast", "metadata/team", "a, b",
				"mkfs-options", "-b 4096", "format-blank-copy", "Yes", claimNameKey, "data", claimNamespaceKey, "shop")}
		made := f.provision("pvc-1", options...)

		f.expectStatus(made.GetVolumeId(), "available", 0)
		v := f.volume(made.GetVolumeId())
		marks := csicall.Pairs(volume.ClusterKey, testCluster, "team", "a, b",
			claimNameKey, "data", claimNamespaceKey, "shop", contract.BlankMetadata, "pvc-1")
		if v.Name != "pvc-1" || v.Size != 2 || v.Type != "fast" ||
			v.Description != "Created by OpenStack Cinder CSI driver" || !maps.Equal(v.Metadata, marks) {
			t.Errorf("created %+v", v)
		}
		context := csicall.Pairs(contract.MkfsOptions, "-b 4096", contract.FormatBlankCopy, "true")
		if made.GetCapacityBytes() != 2*csicall.GiB || !maps.Equal(made.GetVolumeContext(), context) {
			t.Errorf("answered %v", made)
		}
		f.restart()
		if again := f.provision("pvc-1", options...); again.String() != made.String() {
			t.Errorf("a retry answered %v, not %v", again, made)
		}
		f.expectWrites(1)
	})
}

func TestCreateRefusesBadRequestsWithoutAskingTheCloud(t *testing.T) {
	type refusal struct {
		req     *csi.CreateVolumeRequest
		code    codes.Code
		mention string
	}
	shared := func(fsType string) csicall.Option {
		return csicall.For(csicall.Filesystem(fsType, csicall.ReadWriteMany))
	}
	each(t, map[string]refusal{
		"long name":      {csicall.Create(strings.Repeat("x", 256)), codes.InvalidArgument, "255"},
		"padded name":    {csicall.Create("a "), codes.InvalidArgument, "blank"},
		"negative size":  {csicall.Create("a", csicall.Bytes(-1, 0)), codes.InvalidArgument, "negative"},
		"over the limit": {csicall.Create("a", csicall.Bytes(1, csicall.GiB-1)), codes.OutOfRange, "whole GiB"},
		"absurd size":    {csicall.Create("a", csicall.Bytes(math.MaxInt64, 0)), codes.OutOfRange, "largest"},
		"shared filesystem": {csicall.Create("a", shared("ext4"),
			csicall.Class("type", "multiattach")), codes.InvalidArgument, "cluster-filesystem"},
		"xfs as a cluster's": {csicall.Create("a", shared("xfs"), csicall.Class("cluster-filesystem", "true")),
			codes.InvalidArgument, "xfs is not a cluster filesystem"},
		"bad boolean": {csicall.Create("a",
			csicall.Class("format-blank-copy", "maybe")), codes.InvalidArgument, `"maybe" is not true or false`},
		"our own mark": {
			csicall.Create("a", csicall.Class("metadata/"+strings.ToUpper(volume.ClusterKey), "red")),
			codes.InvalidArgument, "writes itself",
		},
		"no node formats it": {
			csicall.Create("a", csicall.For(csicall.Filesystem("zfs", csicall.ReadWriteOnce))),
			codes.InvalidArgument, "zfs",
		},
		"our own key in JSON": {
			csicall.Create("a", csicall.Class("appendVolumeMetadata", `{"moorline.io/blank":"a"}`)),
			codes.InvalidArgument, "writes itself",
		},
		"broken JSON": {
			csicall.Create("a", csicall.Class("appendVolumeMetadata", `{"a":1}`)), codes.InvalidArgument, "JSON",
		},
		"a mistyped placeholder": {
			csicall.Create("a", csicall.Class("description", "${pvc.nmae}")), codes.InvalidArgument, "${pvc.name}",
		},
		"an unknown claim": {
			csicall.Create("a", csicall.Class("metadata/a", "${pvc.name}")), codes.InvalidArgument,
			"--extra-create-metadata",
		},
		"a long description": {
			csicall.Create("a", csicall.Class("description", strings.Repeat("${pv.name}", 26))),
			codes.InvalidArgument, "255",
		},
		"mkfs path": {
			csicall.Create("a", csicall.Class("mkfs-options", "-d /etc")), codes.InvalidArgument, "mkfs-options",
		},
		"path as an ID": {
			csicall.Create("a", csicall.FromVolume("../snapshots/x")), codes.InvalidArgument, "not an OpenStack ID",
		},
	}, func(f *fixture, c refusal) {
		fails(f, f.CreateVolume, c.req, c.code, c.mention)
		if requests := f.cloud.Requests(); len(requests) > 0 {
			f.t.Errorf("asked %v", requests)
		}
	})
}

func TestCreateAllowsSafeSharing(t *testing.T) {
	each(t, map[string][]csicall.Option{
		"raw block": {csicall.For(csicall.Block(csicall.ReadWriteMany))},
		"read only": {csicall.For(csicall.Filesystem("ext4", csicall.ReadOnlyMany))},
		"one pod":   {csicall.For(csicall.Filesystem("ext4", csicall.ReadWriteOncePod))},
		"cluster filesystem": {
			csicall.For(csicall.Filesystem("gfs2", csicall.ReadWriteMany)),
			csicall.Class("cluster-filesystem", "true", "type", "multiattach"),
		},
	}, func(f *fixture, options []csicall.Option) {
		f.expectStatus(f.create("a", append([]csicall.Option{csicall.Class("type", "multiattach")}, options...)...),
			"available", 0)
	})
}

func TestCreateNeverFollowsAFailedLookup(t *testing.T) {
	each(t, map[string]fakecloud.Fault{
		"500": {Status: 500}, "a proxy's 404": {ProxyPage: true}, "hang": {Hang: true}, "dropped": {Disconnect: true},
	}, func(f *fixture, fault fakecloud.Fault) {
		f.addNamed("a")
		fault.Match = cinderCall("GET", "^volumes")
		f.cloud.Inject(fault)
		fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable)
		f.expectWrites(0)
	})
}

func TestCreateMakesOneVolumeWhenItsReplyIsLost(t *testing.T) {
	run(t, fakecloud.Options{ListLag: 8 * time.Second}, func(f *fixture) {
		f.cloud.Inject(fakecloud.Fault{
			Match: cinderCall("POST", "^volumes$"), Times: 1, AfterEffect: true, Status: 504,
		})
		fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable)
		f.create("a")
		f.expectWrites(1)
	})
}

func TestCreateGoesOnAfterARequestThatNeverArrived(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "^volumes$"), Times: 1, Status: 503})
		fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable)
		f.create("a")
		f.expectCounts(1, 0, 0)
	})
}

func TestOverlappingCallsAreTurnedAway(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.attached()
		done := make(chan struct{})
		go func() { f.create("a"); done <- struct{}{} }()
		go func() { must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first)); done <- struct{}{} }()
		synctest.Wait()
		fails(f, f.CreateVolume, csicall.Create("a"), codes.Aborted)
		fails(f, f.DeleteVolume, csicall.Delete(strings.ToUpper(id)), codes.Aborted)
		fails(f, f.ControllerExpandVolume, csicall.Expand(id, 2), codes.Aborted)
		<-done
		<-done
		f.expectWrites(2)
	})
}

func TestSlowCreateSaysWhatItAwaitsBeforeTheDeadline(t *testing.T) {
	run(t, fakecloud.Options{Delays: fakecloud.Delays{Volume: 4 * time.Minute}}, func(f *fixture) {
		ctx, cancel := context.WithTimeout(f.t.Context(), sidecarTimeout)
		defer cancel()
		_, err := f.CreateVolume(ctx, csicall.Create("a"))
		if status.Code(err) != codes.DeadlineExceeded || !strings.Contains(err.Error(), "creating") ||
			ctx.Err() != nil {
			t.Errorf("got %v with the caller's context at %v", err, ctx.Err())
		}
		f.expectStatus(f.create("a"), "available", 0)
		f.expectWrites(1)
	})
}

func TestFailedVolumeIsRemovedAndCindersReasonPassedOn(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("POST", "^volumes$"), Times: 1, EndInError: true})
		fails(f, f.CreateVolume, csicall.Create("a"), codes.Internal, "Could not find any available weighted backend")
		f.expectCounts(0, 0, 0)
		f.expectStatus(f.create("a"), "available", 0)
	})
}

func TestCreateMapsRefusals(t *testing.T) {
	run(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.Gigabytes: 5}}, func(f *fixture) {
		fails(f, f.CreateVolume, csicall.Create("a", csicall.Size(6)), codes.ResourceExhausted, "quota", "request req-")
		fails(f, f.CreateVolume, csicall.Create("a", csicall.Class("type", "gold")), codes.InvalidArgument, "gold")
		fails(f, f.CreateVolume, csicall.Create("a", csicall.FromSnapshot(absentID)), codes.NotFound)
		fails(f, f.CreateVolume, csicall.Create("a", csicall.FromVolume(absentID)), codes.NotFound)
	})
}

func TestSameNameWithOtherPropertiesIsRefused(t *testing.T) {
	each(t, map[string]csicall.Option{
		"size": csicall.Size(2), "type": csicall.Class("type", "fast"), "zone": csicall.InZones("az2"),
		"source": csicall.FromVolume(absentID),
	}, func(f *fixture, option csicall.Option) {
		f.addNamed("a")
		fails(f, f.CreateVolume, csicall.Create("a", option), codes.AlreadyExists, "another")
		f.expectWrites(0)
	})
}

func TestOthersVolumesAreNeverTakenOrRemoved(t *testing.T) {
	run(t, fakecloud.Options{IgnoreFilters: true, PageSize: 1}, func(f *fixture) {
		f.addNamed("unrelated")
		f.cloud.AddVolume(fakecloud.VolumeSpec{Name: "unmarked"})
		f.setStatus(f.cloud.AddVolume(fakecloud.VolumeSpec{
			Name: "red", Metadata: csicall.Pairs(volume.ClusterKey, "red"),
		}).ID, "error")
		fails(f, f.CreateVolume, csicall.Create("unmarked"), codes.AlreadyExists, "not made by cluster")
		fails(f, f.CreateVolume, csicall.Create("red"), codes.AlreadyExists, "not made by cluster")
		if v := f.volume(f.create("a&name=b")); v.Name != "a&name=b" {
			t.Errorf("got %+v", v)
		}
		f.expectWrites(1)
	})
}

func TestDuplicatesAreResolvedInFavourOfTheOneInUse(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		used := f.addNamed("a")
		f.cloud.AttachVolume(f.first, used)
		time.Sleep(time.Minute)
		f.addNamed("a")
		f.setStatus(f.addNamed("a"), "error")
		if id := f.create("a"); id != used {
			t.Errorf("kept %s, not %s", id, used)
		}
		f.expectCounts(1, 0, 0)

		f.cloud.AttachVolume(f.second, f.addNamed("a"))
		fails(f, f.CreateVolume, csicall.Create("a"), codes.Unavailable, "several volumes")
		f.expectCounts(2, 0, 0)
	})
}

func TestUndeletableDuplicateDoesNotHoldUpTheClaim(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		sound := f.addNamed("a")
		f.setStatus(f.addNamed("a"), "error_deleting")
		if id := f.create("a"); id != sound {
			t.Errorf("got %s, not %s", id, sound)
		}
	})
}

func TestDeletedVolumeInALaggingListIsNotHandedOut(t *testing.T) {
	run(t, fakecloud.Options{ListLag: 20 * time.Second}, func(f *fixture) {
		gone := f.addNamed("a")
		time.Sleep(time.Minute)
		must(f, f.DeleteVolume, csicall.Delete(gone))
		f.expectStatus(f.create("a"), "available", 0)
	})
}

func TestCopiesKeepTheirSourceThroughARetry(t *testing.T) {
	each(t, map[string]func(f *fixture, source string) csicall.Option{
		"clone": func(_ *fixture, source string) csicall.Option { return csicall.FromVolume(source) },
		"snapshot": func(f *fixture, source string) csicall.Option {
			return csicall.FromSnapshot(f.readySnapshot("s", source))
		},
		"backup": func(f *fixture, source string) csicall.Option {
			return csicall.FromSnapshot(f.readySnapshot("s", source, "type", "backup"))
		},
	}, func(f *fixture, sourceOf func(*fixture, string) csicall.Option) {
		from := sourceOf(f, f.create("source", csicall.Size(3)))
		fails(f, f.CreateVolume, csicall.Create("copy", from, csicall.Bytes(1, 2*csicall.GiB)),
			codes.OutOfRange, "3 GiB")
		for range 2 {
			made := f.provision("copy", from)
			if made.GetContentSource() == nil || made.GetCapacityBytes() != 3*csicall.GiB ||
				!contract.IsCopy(made.GetVolumeContext(), nil) {
				f.t.Errorf("answered %v", made)
			}
			if published := must(f, f.ControllerPublishVolume,
				csicall.Publish(made.GetVolumeId(), f.first)); !contract.IsCopy(nil, published.GetPublishContext()) {
				f.t.Errorf("a static volume would not be known as a copy: %v", published)
			}
			f.restart()
		}
		fails(f, f.CreateVolume, csicall.Create("copy", csicall.Size(3)), codes.AlreadyExists, "another source")
	})
}

func TestRestoreGetsBackTheMetadataThatTheBackupOverwrote(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		options := []csicall.Option{
			csicall.FromSnapshot(f.readySnapshot("s", f.create("source"), "type", "backup")),
			csicall.Class(claimNameKey, "new"),
		}
		id := f.create("copy", options...)
		f.cloud.EditVolume(id, func(v *fakecloud.Volume) {
			v.Metadata = csicall.Pairs(volume.ClusterKey, "red", claimNameKey, "old")
		})
		if again := f.create("copy", options...); again != id {
			t.Errorf("a retry gave %s, not %s", again, id)
		}
		if got := f.volume(id).Metadata; got[volume.ClusterKey] != testCluster || got[claimNameKey] != "new" {
			t.Errorf("metadata: %v", got)
		}
	})
}
