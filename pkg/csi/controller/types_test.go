package controller

import (
	"context"
	"maps"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestEncryptedClassNeverYieldsAPlainVolume(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.cloud.AddEncryptedVolumeType("luks")
		plain, demand := csicall.FromVolume(f.create("plain")), csicall.Class("encrypted", "true")
		fails(f, f.CreateVolume, csicall.Create("a", demand), codes.InvalidArgument, "__DEFAULT__", "does not encrypt")
		fails(f, f.CreateVolume, csicall.Create("a", demand, plain), codes.InvalidArgument, "does not encrypt")
		f.expectCounts(1, 0, 0)
		id := f.create("a", csicall.Class("encrypted", "true", "type", "luks"), plain)
		published := must(f, f.ControllerPublishVolume, csicall.Publish(id, f.first)).GetPublishContext()
		if !contract.IsSet(published, contract.Encrypted) {
			t.Errorf("published %v", published)
		}
	})
}

func TestRetypeNeverDecryptsThroughACrashAfterEachWrite(t *testing.T) {
	each(t, map[string]int{"no crash": 0, "create": 1, "delete": 2}, func(f *fixture, crashAt int) {
		f.cloud.AddEncryptedVolumeType("luks")
		f.cloud.AddEncryptedVolumeType("fast-luks")
		id := f.create("a", csicall.Class("encrypted", "true", "type", "luks"))
		if crashAt > 0 {
			ctx, crash := context.WithCancel(f.t.Context())
			remove := f.cloud.OnWrite(func(fakecloud.Request) {
				if crashAt--; crashAt == 0 {
					crash()
				}
			})
			if _, err := f.ControllerModifyVolume(ctx, csicall.Retype(id, "fast")); err == nil {
				f.t.Fatal("the call outlived the crash")
			}
			remove()
			f.restart()
		}
		fails(f, f.ControllerModifyVolume, csicall.Retype(id, "fast"), codes.InvalidArgument, `"fast" is not`)
		if v := f.volume(id); !v.Encrypted || v.Type != "luks" {
			f.t.Errorf("the refusal left %+v", v)
		}
		must(f, f.ControllerModifyVolume, csicall.Retype(id, "fast-luks"))
		if v := f.volume(id); !v.Encrypted || v.Type != "fast-luks" {
			f.t.Errorf("retyped to %+v", v)
		}
		f.expectCounts(1, 0, 0)
		if f.volume(f.create("plain", csicall.FromVolume(id), csicall.Class("type", "fast"))).Encrypted {
			f.t.Error("the clone in a plain class is encrypted")
		}
	})
}

func TestCopyKeepsTheNodeEncryptionOfItsSource(t *testing.T) {
	each(t, map[string]string{"clone": "", "snapshot": "snapshot", "backup": "backup"}, func(f *fixture, kind string) {
		from := func(id string) csicall.Option {
			if kind == "" {
				return csicall.FromVolume(id)
			}
			return csicall.FromSnapshot(f.readySnapshot("of-"+id, id, "type", kind))
		}
		luks := csicall.Class("encryption", "LUKS")
		encrypted, plain := from(f.create("encrypted", luks)), from(f.create("plain"))
		fails(f, f.CreateVolume, csicall.Create("plain", luks), codes.AlreadyExists, "another encryption")
		fails(f, f.CreateVolume, csicall.Create("a", plain, luks), codes.InvalidArgument, "plain data")
		fails(f, f.CreateVolume, csicall.Create("a", encrypted), codes.InvalidArgument, "encryption: luks")
		f.create("imported", from(f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID), luks)
		if made := f.provision("a", encrypted, luks); made.GetVolumeContext()[contract.Encryption] != contract.LUKS ||
			f.volume(made.GetVolumeId()).Metadata[contract.Encryption] != contract.LUKS {
			f.t.Errorf("created %v", made)
		}
	})
}

func TestOnlyALUKSVolumeIsRefusedByAnOlderNode(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		for encryption, want := range map[string]bool{"": false, contract.LUKS: true} {
			made := f.provision("with-"+encryption, csicall.Class("encryption", encryption))
			if contract.IsSet(made.GetVolumeContext(), "csi.storage.k8s.io/ephemeral") != want {
				t.Errorf("created %v", made)
			}
		}
	})
}

func TestReadWriteManyNeedsAMultiattachType(t *testing.T) {
	shared := csicall.For(csicall.Block(csicall.ReadWriteMany))
	run(t, fakecloud.Options{}, func(f *fixture) {
		fails(f, f.CreateVolume, csicall.Create("a", shared), codes.InvalidArgument, "__DEFAULT__",
			"these: multiattach")
		fails(f, f.CreateVolume, csicall.Create("a", shared, csicall.Class("type", "fast")),
			codes.InvalidArgument, "fast")
		f.expectWrites(0)
	})
	run(t, fakecloud.Options{Cinder: fakecloud.CinderOptions{HiddenExtraSpecs: true}}, func(f *fixture) {
		fails(f, f.CreateVolume, csicall.Create("a", shared), codes.InvalidArgument, "administrator")
		f.expectCounts(0, 0, 0)
		f.create("a", shared, csicall.Class("type", "multiattach"))
	})
}

func TestCopyGetsItsOwnTypeThroughACrashAfterEachWrite(t *testing.T) {
	each(t, map[string]func(f *fixture, id string) csicall.Option{
		"clone": func(_ *fixture, id string) csicall.Option { return csicall.FromVolume(id) },
		"snapshot": func(f *fixture, id string) csicall.Option {
			return csicall.FromSnapshot(f.readySnapshot("s", id))
		},
	}, func(f *fixture, sourceOf func(*fixture, string) csicall.Option) {
		req := csicall.Create("copy", sourceOf(f, f.create("source", csicall.InZones("az2"))),
			csicall.Class("type", "fast"), csicall.InZones("az1", "az2"))
		for _, write := range []string{"create", "retype"} {
			ctx, crash := context.WithCancel(f.t.Context())
			remove := f.cloud.OnWrite(func(fakecloud.Request) { crash() })
			if _, err := f.CreateVolume(ctx, req); err == nil {
				f.t.Fatalf("the call outlived its %s", write)
			}
			remove()
			f.restart()
		}
		if v := f.volume(must(f, f.CreateVolume, req).GetVolume().GetVolumeId()); v.Type != "fast" ||
			v.Status != "available" || f.cloud.Snapshot().Volumes.Len() != 2 {
			f.t.Errorf("created %+v", v)
		}
	})
}

func TestCopyThatCannotBeRetypedIsRemoved(t *testing.T) {
	each(t, map[string]fakecloud.Fault{"failed": {EndInError: true}, "refused": {Status: 400}},
		func(f *fixture, fault fakecloud.Fault) {
			fault.Match = cinderCall("POST", "action")
			f.cloud.Inject(fault)
			_, err := try(f, f.CreateVolume,
				csicall.Create("copy", csicall.FromVolume(f.create("source")), csicall.Class("type", "fast")))
			if err == nil || !strings.Contains(err.Error(), `"__DEFAULT__"`) ||
				!strings.Contains(err.Error(), `"fast"`) {
				f.t.Errorf("got %v", err)
			}
			f.expectCounts(1, 0, 0)
		})
}

func TestCopyOnASharedBackendNeedsNoRetype(t *testing.T) {
	run(t, fakecloud.Options{Cinder: fakecloud.CinderOptions{SharedBackend: true}}, func(f *fixture) {
		f.create("copy", csicall.FromVolume(f.create("source")), csicall.Class("type", "fast"))
		f.expectWrites(2)
	})
}

func TestMetadataAndDescriptionNameTheClaim(t *testing.T) {
	run(t, fakecloud.Options{}, func(f *fixture) {
		f.restart(func(o *Options) { o.Metadata = csicall.Pairs("site", "${pvc.namespace}", "team", "everyone") })
		class := csicall.Class(claimNameKey, "data", claimNamespaceKey, "shop", "description",
			"${pvc.name} in ${pv.name}",
			"appendVolumeMetadata", `{"team": "shop", "tier": "1"}`, "metadata/tier", "${HOME}")
		id := f.create("pv-1", class)
		must(f, f.ControllerModifyVolume, &csi.ControllerModifyVolumeRequest{
			VolumeId: id, MutableParameters: csicall.Pairs("metadata/owner", "${pvc.namespace}/${pvc.name}"),
		})
		fails(f, f.ControllerModifyVolume, &csi.ControllerModifyVolumeRequest{
			VolumeId: id, MutableParameters: csicall.Pairs(metadataPrefix+volume.ClusterKey, "red"),
		}, codes.InvalidArgument, "writes itself")
		want := csicall.Pairs("site", "shop", "team", "shop", "tier", "${HOME}", "owner", "shop/data",
			claimNameKey, "data",
			claimNamespaceKey, "shop", volume.ClusterKey, testCluster, contract.BlankMetadata, "pv-1")
		if v := f.volume(id); v.Description != "data in pv-1" || !maps.Equal(v.Metadata, want) {
			t.Errorf("created %+v", v)
		}

		from := csicall.FromSnapshot(f.readySnapshot("b", id, "type", "backup"))
		restored := f.create("pv-2", class, from)
		f.restart()
		if text := string(f.volume(restored).Description); f.create("pv-2", class, from) != restored ||
			!strings.HasSuffix(text, ": data in pv-2") {
			t.Errorf("restored as %q", text)
		}
		if CheckMetadata(csicall.Pairs(volume.ClusterKey, "red")) == nil {
			t.Error("the flag may set the cluster's key")
		}
	})
}
