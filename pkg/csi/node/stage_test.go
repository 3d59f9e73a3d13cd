package node_test

import (
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

func flagged(keys ...string) map[string]string {
	context := map[string]string{}
	for _, key := range keys {
		context[key] = "True"
	}
	return context
}

func TestWhenADiskIsFormatted(t *testing.T) {
	for name, tc := range map[string]struct {
		claim
		content host.Content
		// refusal is part of the error, or empty if the disk is formatted.
		refusal string
	}{
		"blank":              {},
		"type in upper case": {claim: claim{fsType: "XFS"}},
		"unfinished":         {content: host.Content{Filesystem: "xfs", Unfinished: true}},
		"partitioned":        {content: host.Content{Other: "a gpt partition table"}, refusal: "gpt"},
		"another filesystem": {claim{fsType: "ext4"}, host.Content{Filesystem: "xfs"}, "asks for ext4"},
		"read-only mode":     {claim: claim{mode: readOnlyMany}, refusal: "read-only"},
		"read-only option":   {claim: claim{flags: []string{"noatime, ro"}}, refusal: "read-only"},
		"restored":           {claim: claim{context: flagged(contract.ResizeRequired)}, refusal: "format-blank-copy"},
		"static copy":        {claim: claim{publish: flagged(contract.Copy)}, refusal: "format-blank-copy"},
		"unfinished copy": {claim{publish: flagged(contract.Copy)}, host.Content{
			Filesystem: "xfs", Unfinished: true,
		}, "format-blank-copy"},
		"copy with the opt-in": {claim: claim{context: flagged(contract.ResizeRequired, contract.FormatBlankCopy)}},
		"several writers":      {claim: claim{mode: readWriteMany}, refusal: "several nodes"},
		"writers who opted in": {claim: claim{mode: readWriteMany, context: flagged(contract.ClusterFilesystem)}},
		"a type we can't make": {claim: claim{fsType: "ocfs2"}, refusal: "not ocfs2"},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				g.Attach(volumeA, gib)
				g.store.Edit(volumeA, func(v *memdisk.Volume) { v.Content = tc.content })
				tc.id = volumeA
				code, count := codes.OK, 1
				if tc.refusal != "" {
					code, count = codes.FailedPrecondition, 0
				}
				for range 2 {
					wantError(t, g.stage(tc.claim), code, tc.refusal)
				}
				equal(t, "formats", g.store.Volume(volumeA).Formats, count)
				equal(t, "mounts", len(g.Mounts()), count)
			})
		})
	}
}

func TestADiskWithNoSignatureIsFormattedOnlyOnEvidence(t *testing.T) {
	noise := func(v *memdisk.Volume) { v.Unwritten = host.Noise }
	data := func(v *memdisk.Volume) { v.Data = "raw" }
	dynamic, isNew := flagged(contract.ProvisionerIdentity), flagged(contract.Blank)
	encrypted := flagged(contract.Encrypted)
	for name, tc := range map[string]struct {
		content          func(*memdisk.Volume)
		context, publish map[string]string
		formatted        bool
	}{
		"raw data":             {data, dynamic, nil, false},
		"noise":                {noise, dynamic, nil, false},
		"new":                  {noise, nil, isNew, true},
		"new, with a set UUID": {noise, map[string]string{contract.MkfsOptions: "-U random"}, isNew, false},
		"encrypted":            {noise, dynamic, encrypted, true},
		"encrypted data":       {data, dynamic, encrypted, false},
		"encrypted and static": {noise, nil, encrypted, false},
		"a copy that opted in": {data, flagged(contract.ResizeRequired, contract.FormatBlankCopy), isNew, false},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				g.Attach(volumeA, gib)
				g.store.Edit(volumeA, tc.content)
				if err := g.stage(claim{id: volumeA, context: tc.context, publish: tc.publish}); tc.formatted {
					must(t, err)
				} else {
					wantError(t, err, codes.FailedPrecondition, "holds data")
				}
			})
		})
	}
}

func TestANewVolumeIsNotReadWholeAndIsFormattedOnce(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		c := claim{id: volumeA, publish: flagged(contract.Blank)}
		g.Attach(volumeA, gib)
		g.Before = func(method string) error {
			if method == "ReadsAs" {
				t.Error("the whole volume was read")
			}
			return nil
		}
		must(t, g.Write(g.start(c), "data"))
		g.Reboot()
		g.store.Edit(volumeA, func(v *memdisk.Volume) { v.Content = host.Content{} })
		wantError(t, g.stage(c), codes.FailedPrecondition, "damaged")
	})
}

func TestAnInterruptedMkfsIsResumedOnlyInItsAttachment(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		in := func(attachment string) claim {
			return claim{id: volumeA, publish: map[string]string{contract.AttachmentID: attachment}}
		}
		g.Attach(volumeA, gib)
		g.Before = func(method string) error {
			if method != "Format" {
				return nil
			}
			g.store.Edit(volumeA, func(v *memdisk.Volume) { v.Unwritten = host.Noise })
			return errors.New("killed")
		}
		wantError(t, g.stage(in("first")), codes.Internal, "killed")
		g.Before = nil
		g.restart()
		wantError(t, g.stage(in("second")), codes.FailedPrecondition, "holds data")
		must(t, g.stage(in("first")))
	})
}

func TestAFailedProbeFormatsNothing(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		g.holding(volumeA, "ext4")
		g.Before = func(string) error { return errors.New("input/output error") }
		wantError(t, g.stage(claim{id: volumeA}), codes.Internal, "inspect /dev/vdb")
	})
}

func TestOverlappingStagesFormatOnce(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		var overlapping error
		g.Before = func(method string) error {
			if method == "Format" {
				overlapping = g.stage(claim{id: volumeA})
			}
			return nil
		}
		must(t, g.stage(claim{id: volumeA}))
		wantError(t, overlapping, codes.Aborted, "still running")
		equal(t, "formats", g.store.Volume(volumeA).Formats, 1)
	})
}

func TestAFailedStepIsFinishedByTheRetry(t *testing.T) {
	for _, step := range []string{"Inspect", "Repair", "MountDisk", "Grow"} {
		t.Run(step, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				g.holding(volumeA, "ext4")
				g.Attach(volumeA, 2*gib)
				g.Before = func(method string) error {
					if method == step {
						return errors.New("killed")
					}
					return nil
				}
				c := claim{id: volumeA, context: flagged(contract.ResizeRequired)}
				wantError(t, g.stage(c), codes.Internal, "killed")
				equal(t, "mounts after the failure", len(g.Mounts()), 0)
				g.Before = nil
				must(t, g.stage(c))
				equal(t, "filesystem size", g.store.Volume(volumeA).FilesystemBytes, 2*gib)
				equal(t, "mounts", len(g.Mounts()), 1)
			})
		})
	}
}

func TestMountOptionsAndRepairs(t *testing.T) {
	for name, tc := range map[string]struct {
		claim
		found, options string
		repairs        int
	}{
		"the volume's own": {
			claim{flags: []string{"noatime,discard", "nosuid"}}, "ext4", "noatime,discard,nosuid", 1,
		},
		"ext3 as ext4": {claim{fsType: "ext4"}, "ext3", "", 1},
		"xfs":          {claim{}, "xfs", "nouuid", 1},
		"one reader":   {claim{flags: []string{"ro"}}, "ext4", "ro,ro", 0},
		"many readers": {
			claim{mode: readOnlyMany, context: flagged(contract.ResizeRequired)}, "xfs", "nouuid,ro,norecovery", 0,
		},
		"existing shared one": {claim{mode: readWriteMany}, "ext4", "", 0},
		"cluster filesystem":  {claim{mode: readWriteMany, fsType: "ocfs2"}, "ocfs2", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				g.holding(volumeA, tc.found)
				g.Attach(volumeA, 2*gib)
				tc.id = volumeA
				must(t, g.stage(tc.claim))
				equal(t, "options", strings.Join(g.MountOptions(g.staging(tc.claim)), ","), tc.options)
				equal(t, "repairs", g.store.Volume(volumeA).Repairs, tc.repairs)
				equal(t, "grows", g.store.Volume(volumeA).Grows, 0)
			})
		})
	}
}

func TestAnotherMountIsNotTakenForTheVolume(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		a, b := claim{id: volumeA}, claim{id: volumeB}
		g.Attach(volumeA, gib)
		g.Attach(volumeB, gib)
		must(t, g.stage(b))
		must(t, g.BindFolder(g.staging(b), g.staging(a), false))
		wantError(t, g.stage(a), codes.AlreadyExists, "not this volume")
		wantError(t, g.publish(a, "pod"), codes.FailedPrecondition, "not this volume")
		equal(t, "health", g.health(a), "WrongDisk")

		must(t, g.BindFolder(g.staging(b), g.target(a, "pod"), false))
		_, err := g.expand(a, gib)
		wantError(t, err, codes.NotFound, "not this volume")

		g.stop(a)
		g.start(a)
		equal(t, "health", g.health(a), "")
	})
}

func TestStagingInAnotherWay(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		must(t, g.stage(claim{id: volumeA}))
		wantError(t, g.stage(claim{id: volumeA, fsType: "xfs"}), codes.AlreadyExists, "as ext4, not as xfs")
		wantError(t, g.stage(claim{id: volumeA, block: true}), codes.AlreadyExists, "not as a raw disk")
	})
}
