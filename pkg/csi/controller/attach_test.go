package controller

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestUnmarkedVolumeIsAttachedGrownDetachedAndDeleted(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{Name: "kubernetes-dynamic-pvc-1"}).ID
		for range 2 {
			reply := must(f, f.ControllerPublishVolume, csicall.Publish(strings.ToUpper(id), strings.ToUpper(f.first)))
			f.expectStatus(id, "in-use", 1)
			if got := reply.GetPublishContext(); len(got) != 2 || got[contract.DevicePath] != "/dev/vdb" ||
				got[contract.AttachmentID] != f.volume(id).Attachments[0].AttachmentID {
				t.Errorf("publish context: %v", got)
			}
		}
		for range 2 {
			reply := must(f, f.ControllerExpandVolume, csicall.Expand(id, 2))
			if f.volume(id).Size != 2 || reply.GetCapacityBytes() != 2*csicall.GiB ||
				!reply.GetNodeExpansionRequired() {
				t.Errorf("answered %v for %+v", reply, f.volume(id))
			}
		}
		for range 2 {
			must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
			f.expectStatus(id, "available", 0)
		}
		must(f, f.DeleteVolume, csicall.Delete(id))
		f.expectCounts(0, 0, 0)
		// Two of them record the attach and its end.
		f.expectWrites(6)
		must(f, f.DeleteVolume, csicall.Delete(id))
		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
	})
}

func TestAttachRefusals(t *testing.T) {
	run(t, fakecloud.Options{Quotas: map[fakecloud.Quota]int{fakecloud.ServerDisks: 2}}, func(f *fixture) {
		taken, free := f.attached(), f.create("free")
		fails(f, f.ControllerPublishVolume, csicall.Publish(free, f.first), codes.ResourceExhausted, "disk devices")
		fails(f, f.ControllerPublishVolume, csicall.Publish(taken, f.second), codes.FailedPrecondition, f.first)
		fails(f, f.ControllerPublishVolume, csicall.PublishShared(taken, f.second), codes.FailedPrecondition,
			"not a multiattach type")
		fails(f, f.ControllerPublishVolume, csicall.Publish(free, absentID), codes.NotFound)
		fails(f, f.ControllerPublishVolume, csicall.Publish(absentID, f.second), codes.NotFound)
		fails(f, f.ControllerPublishVolume, csicall.Publish(f.create("far", csicall.InZones("az2")), f.second),
			codes.FailedPrecondition, "availability_zone")
		f.setStatus(free, "error")
		fails(f, f.ControllerPublishVolume, csicall.Publish(free, f.second), codes.FailedPrecondition,
			"openstack volume set --state")
	})
}

func TestMultiattachIsOnlyForMultiNodeModes(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{Type: "multiattach"}).ID
		must(f, f.ControllerPublishVolume, csicall.Publish(id, f.first))
		fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.second), codes.FailedPrecondition, f.first)

		must(f, f.ControllerPublishVolume, csicall.PublishShared(id, f.second))
		f.expectStatus(id, "in-use", 2)

		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, ""))
		f.expectStatus(id, "available", 0)
	})
}

func TestOnlyAClusterFilesystemIsWritableOnTwoNodes(t *testing.T) {
	type sharing struct {
		fsType, flags string
		mode          csicall.Mode
		vouched       string
		code          codes.Code
	}
	each(t, map[string]sharing{
		"ext4":              {"ext4", "", csicall.ReadWriteMany, "", codes.FailedPrecondition},
		"no type":           {"", "", csicall.ReadWriteMany, "", codes.FailedPrecondition},
		"unknown":           {"f2fs", "", csicall.ReadWriteMany, "", codes.FailedPrecondition},
		"xfs, vouched for":  {"xfs", "", csicall.ReadWriteMany, "true", codes.FailedPrecondition},
		"static gfs2":       {"gfs2", "", csicall.ReadWriteMany, "", codes.OK},
		"unknown, vouched":  {"gpfs", "", csicall.ReadWriteMany, "true", codes.OK},
		"ReadOnlyMany":      {"ext4", "", csicall.ReadOnlyMany, "", codes.OK},
		"mounted read-only": {"ext4", "noatime,ro", csicall.ReadWriteMany, "", codes.OK},
	}, func(f *fixture, c sharing) {
		req := csicall.Publish(f.cloud.AddVolume(fakecloud.VolumeSpec{Type: "multiattach"}).ID, f.first)
		req.VolumeCapability = csicall.Filesystem(c.fsType, c.mode)
		req.VolumeCapability.GetMount().MountFlags = []string{c.flags}
		req.VolumeContext = csicall.Pairs(contract.ClusterFilesystem, c.vouched)
		must(f, f.ControllerPublishVolume, req)
		req.NodeId = f.second
		if c.code != codes.OK {
			fails(f, f.ControllerPublishVolume, req, c.code, f.first, "cluster")
			must(f, f.ControllerUnpublishVolume, csicall.Unpublish(req.GetVolumeId(), f.first))
		}
		must(f, f.ControllerPublishVolume, req)
	})
}

func TestOnlyTheFirstAttachmentOfANewVolumeIsBlank(t *testing.T) {
	each(t, map[string]func(f *fixture, id string){
		"detached":       func(*fixture, string) {},
		"by hand":        func(f *fixture, id string) { f.cloud.DetachVolume(f.first, id) },
		"server deleted": func(f *fixture, _ string) { f.cloud.DeleteServer(f.first) },
	}, func(f *fixture, before func(*fixture, string)) {
		blank := func(req *csi.ControllerPublishVolumeRequest) bool {
			return contract.IsSet(must(f, f.ControllerPublishVolume, req).GetPublishContext(), contract.Blank)
		}
		id, shared := f.create("a"), f.create("shared", csicall.Class("type", "multiattach"))
		got := []bool{
			blank(csicall.Publish(id, f.first)), blank(csicall.Publish(id, f.first)),
			blank(csicall.PublishShared(shared, f.first)), blank(csicall.PublishShared(shared, f.second)),
			blank(csicall.Publish(f.create("copy", csicall.FromVolume(id)), f.first)),
		}
		before(f, id)
		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
		f.create("a")
		got = append(got, blank(csicall.Publish(id, f.second)))
		if want := []bool{true, true, true, false, false, false}; !slices.Equal(got, want) {
			f.t.Errorf("blank: %v, want %v", got, want)
		}
	})
}

func TestRawVolumeOfALostClusterIsNotImportedAsBlank(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		raw := csicall.For(csicall.Block(csicall.ReadWriteOnce))
		id := f.create("raw", raw)
		must(f, f.ControllerPublishVolume, csicall.Publish(id, f.first))
		f.cloud.DeleteServer(f.first)
		// The node needs the mark to write a LUKS header, which leaves a trace.
		luks := f.create("luks", raw, csicall.Class("encryption", "luks"))
		for id, want := range map[string]bool{id: false, luks: true} {
			published := must(f, f.ControllerPublishVolume, csicall.Publish(id, f.second)).GetPublishContext()
			if contract.IsSet(published, contract.Blank) != want {
				t.Errorf("%s was published with %v", f.volume(id).Name, published)
			}
		}
	})
}

func TestEachStatusNamesItsRemedy(t *testing.T) {
	for status, remedy := range map[string]string{
		"awaiting-transfer": "cancel the transfer", "": "has no status", "error_restoring": "restore the backup",
		"error_managing": "import it again", "error_extending": "failed to grow", "unmanaging": "out of Cinder",
		"maintenance": "finished moving", "backing-up": "its backup ends",
	} {
		run(t, fakecloud.Options{}, func(f *fixture) {
			id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
			f.setStatus(id, status)
			_, err := try(f, f.ControllerPublishVolume, csicall.Publish(id, f.first))
			if err == nil || !strings.Contains(err.Error(), remedy) {
				t.Errorf("%q: got %v, want %q", status, err, remedy)
			}
		})
	}
}

func TestRolledBackAttachAndDetachAreFailures(t *testing.T) {
	for _, volumeType := range []string{"fast", "multiattach"} {
		run(t, fakecloud.Options{}, func(f *fixture) {
			id := f.cloud.AddVolume(fakecloud.VolumeSpec{Type: volumeType}).ID
			f.cloud.Inject(fakecloud.Fault{Match: novaCall("POST"), Times: 1, EndInError: true})
			f.cloud.Inject(fakecloud.Fault{Match: novaCall("DELETE"), Times: 1, EndInError: true})
			fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), codes.Internal,
				"server event list "+f.first)
			must(f, f.ControllerPublishVolume, csicall.Publish(id, f.first))
			fails(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first), codes.Internal, "guest still uses it")
			must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
			f.expectStatus(id, "available", 0)
		})
	}
}

func TestLostRepliesFromNovaAreNotSentAgain(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		f.cloud.Inject(fakecloud.Fault{Match: novaCall("POST"), Times: 1, AfterEffect: true, Disconnect: true})
		f.cloud.Inject(fakecloud.Fault{Match: novaCall("DELETE"), Times: 1, AfterEffect: true, Disconnect: true})
		fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), codes.Unavailable)
		must(f, f.ControllerPublishVolume, csicall.Publish(id, f.first))
		f.expectStatus(id, "in-use", 1)
		if posts := f.cloud.Count(novaCall("POST")); posts != 1 {
			t.Errorf("%d attaches", posts)
		}
		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
		f.expectStatus(id, "available", 0)
	})
}

func TestDetachOvertakesAnAttachInProgress(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		if err := f.cloud.Do(fakecloud.Compute, "POST", "servers/"+f.first+"/os-volume_attachments",
			`{"volumeAttachment":{"volumeId":"`+id+`"}}`, nil); err != nil {
			f.t.Fatal(err)
		}
		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
		time.Sleep(time.Minute)
		f.expectStatus(id, "available", 0)
	})
}

func TestDetachSucceedsWhenTheVolumeIsTrulyOffTheNode(t *testing.T) {
	each(t, map[string]func(f *fixture, id string){
		"server deleted":   func(f *fixture, _ string) { f.cloud.DeleteServer(f.first) },
		"detached by hand": func(f *fixture, id string) { f.cloud.DetachVolume(f.first, id) },
		"moved by hand": func(f *fixture, id string) {
			f.cloud.DetachVolume(f.first, id)
			f.cloud.AttachVolume(f.second, id)
		},
		"in error": func(f *fixture, id string) { f.cloud.DetachVolume(f.first, id); f.setStatus(id, "error") },
	}, func(f *fixture, change func(*fixture, string)) {
		id := f.attached()
		change(f, id)
		for _, entry := range must(f, f.ListVolumes, &csi.ListVolumesRequest{}).GetEntries() {
			if slices.Contains(entry.GetStatus().GetPublishedNodeIds(), f.first) {
				f.t.Errorf("still listed on the node: %v", entry)
			}
		}
		must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
		f.expectWrites(0)
	})
}

func TestSuccessNeedsNovasWord(t *testing.T) {
	each(t, map[string]fakecloud.Fault{
		"500": {Status: 500}, "a proxy's 404": {ProxyPage: true}, "a 404 about something else": {Status: 404},
	}, func(f *fixture, fault fakecloud.Fault) {
		id := f.attached()
		fault.Match = novaCall("")
		f.cloud.Inject(fault)
		fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), codes.Unavailable)
		fails(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first), codes.Unavailable)
		fails(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.second), codes.Unavailable)
	})
}

func TestAttachmentThatOnlyNovaHasNamesTheRemedy(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		f.cloud.EditServer(f.first, func(s *fakecloud.Server) {
			s.Volumes = append(s.Volumes, fakecloud.ServerVolume{ID: id})
		})
		fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), codes.DeadlineExceeded, "nova-manage")
		fails(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first), codes.FailedPrecondition, "nova-manage")
	})
}

func TestStaleRecordIsDeletedAfterNovaDeniesItTwice(t *testing.T) {
	calls := map[string]func(f *fixture, id string, code codes.Code){
		"attach here": func(f *fixture, id string, code codes.Code) {
			fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), code)
		},
		"attach elsewhere": func(f *fixture, id string, code codes.Code) {
			fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.second), code)
		},
		"detach": func(f *fixture, id string, code codes.Code) {
			fails(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first), code)
		},
		"delete": func(f *fixture, id string, code codes.Code) { fails(f, f.DeleteVolume, csicall.Delete(id), code) },
	}
	for _, status := range []string{"reserved", "attaching", "attached", "detaching"} {
		t.Run(status, func(t *testing.T) {
			each(t, calls, func(f *fixture, call func(*fixture, string, codes.Code)) {
				id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
				record := f.cloud.AddStaleAttachment(f.first, id, status)
				call(f, id, codes.FailedPrecondition)
				time.Sleep(9*time.Minute + 50*time.Second)
				call(f, id, codes.FailedPrecondition)
				if f.cloud.Snapshot().Attachments.Get(record) == nil {
					f.t.Fatal("the record went before ten minutes had passed")
				}
				time.Sleep(10 * time.Second)
				call(f, id, codes.OK)
				if f.cloud.Snapshot().Attachments.Get(record) != nil ||
					f.cloud.Count(cinderCall("POST", "action")) > 0 {
					f.t.Errorf("the record stayed, or a status was reset: %v", f.cloud.Writes())
				}
			})
		})
	}
}

func TestRecordIsKeptUnlessSurelyStale(t *testing.T) {
	type obstacle struct {
		between func(f *fixture, id string)
		code    codes.Code
		mention string
	}
	each(t, map[string]obstacle{
		"restarted": {func(f *fixture, _ string) { f.restart() }, codes.FailedPrecondition, "will be deleted"},
		"a proxy answers for Nova": {func(f *fixture, _ string) {
			f.cloud.Inject(fakecloud.Fault{Match: novaCall("GET"), ProxyPage: true})
		}, codes.Unavailable, "Nova"},
		"Nova had it in between": {func(f *fixture, id string) {
			f.cloud.EditServer(f.first, func(s *fakecloud.Server) { s.Volumes = []fakecloud.ServerVolume{{ID: id}} })
			must(f, f.ControllerPublishVolume, csicall.Publish(id, f.first))
			f.cloud.EditServer(f.first, func(s *fakecloud.Server) { s.Volumes = nil })
		}, codes.FailedPrecondition, "will be deleted"},
		"Cinder cannot ask Nova": {func(f *fixture, _ string) {
			f.cloud.Inject(fakecloud.Fault{Match: cinderCall("DELETE", "^attachments"), Status: 500})
		}, codes.FailedPrecondition, "volume attachment delete"},
		"policy forbids it": {func(f *fixture, _ string) {
			f.cloud.Inject(fakecloud.Fault{Match: cinderCall("DELETE", "^attachments"), Status: 403})
		}, codes.FailedPrecondition, "volume attachment delete"},
	}, func(f *fixture, c obstacle) {
		id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		record := f.cloud.AddStaleAttachment(f.first, id, "attached")
		fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.second), codes.FailedPrecondition, record)
		c.between(f, id)
		time.Sleep(time.Hour)
		fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.second), c.code, c.mention)
		f.expectStatus(id, "in-use", 1)
	})
}

func TestRecordsThatAreNotNovasAreNeverDeleted(t *testing.T) {
	run(t, fakecloud.Options{IgnoreFilters: true}, func(f *fixture) {
		id, neighbour := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID, f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
		f.cloud.AddStaleAttachment("", id, "attached")
		f.cloud.AddStaleAttachment(f.second, neighbour, "reserved")
		for range 2 {
			fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), codes.FailedPrecondition,
				"Nova does not manage")
			time.Sleep(time.Hour)
		}
		f.expectWrites(0)
	})
}

func TestVolumeHeldByItsStatusAloneNamesTheRemedy(t *testing.T) {
	for _, version := range []string{"3.70", "3.0"} {
		run(t, fakecloud.Options{MaxVersions: map[fakecloud.Service]string{fakecloud.BlockStorage: version}},
			func(f *fixture) {
				id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
				f.setStatus(id, "reserved")
				fails(f, f.ControllerPublishVolume, csicall.Publish(id, f.first), codes.FailedPrecondition,
					"openstack volume set --state STATE "+id)
				must(f, f.ControllerUnpublishVolume, csicall.Unpublish(id, f.first))
				f.expectWrites(0)
			})
	}
}
