package node_test

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

func onSCSI(d *host.Disk) { d.Bus = host.SCSI }

func TestExpansionRescansAndConfirms(t *testing.T) {
	for name, c := range map[string]claim{
		"filesystem": {}, "read-only pod": {readOnly: true}, "raw block": {block: true},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				c.id = volumeA
				g.Attach(volumeA, gib, onSCSI)
				g.start(c)
				_, err := g.expand(c, 2*gib)
				wantError(t, err, codes.Unavailable, "still has 1073741824 bytes")
				wantError(t, err, codes.Unavailable, "correct the PersistentVolume's capacity")

				g.store.Resize(volumeA, 2*gib)
				for range 2 {
					capacity, err := g.expand(c, 2*gib)
					must(t, err)
					equal(t, "capacity", capacity, 2*gib)
				}
				equal(t, "total", g.usage(c)[0].GetTotal(), 2*gib)
				equal(t, "grew a filesystem", g.store.Volume(volumeA).Grows == 1, !c.block)
			})
		})
	}
}

func TestExpansionWithNoSizeTakesTheDisks(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib, onSCSI)
		g.start(claim{id: volumeA})
		g.store.Resize(volumeA, 3*gib)
		capacity, err := g.expand(claim{id: volumeA}, 0)
		must(t, err)
		equal(t, "capacity", capacity, 3*gib)
	})
}

func TestExpansionAllowsForAnEncryptionHeader(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib-16*mib)
		g.start(claim{id: volumeA})
		g.store.Resize(volumeA, 2*gib-16*mib)
		_, err := g.expand(claim{id: volumeA}, 2*gib)
		must(t, err)
	})
}

// idleGrower claims success and grows nothing.
type idleGrower struct{ *memdisk.Machine }

func (idleGrower) Grow(context.Context, host.Disk, string, string) error { return nil }

func TestAFilesystemThatDidNotGrowIsAnError(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Server = node.New(node.Options{Machine: idleGrower{g.Machine}})
		g.Attach(volumeA, gib)
		g.start(claim{id: volumeA})
		g.store.Resize(volumeA, 2*gib)
		_, err := g.expand(claim{id: volumeA}, 2*gib)
		wantError(t, err, codes.Internal, "covers only")
	})
}
