package node_test

import (
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestPublishNeedsTheStagedVolume(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		c := claim{id: volumeA}
		g.Attach(volumeA, gib)
		g.start(c)
		g.Reboot()
		wantError(t, g.publish(c, "pod"), codes.FailedPrecondition, "nothing is mounted")
		equal(t, "mounts", len(g.Mounts()), 0)
	})
}

func TestPublishingInAnotherWay(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		writer, reader := claim{id: volumeA}, claim{id: volumeA, readOnly: true}
		g.Attach(volumeA, gib)
		g.start(writer)
		must(t, g.publish(reader, "reader"))
		wantError(t, g.publish(reader, "pod"), codes.AlreadyExists, "writable, not read-only")
		wantError(t, g.publish(writer, "reader"), codes.AlreadyExists, "read-only, not writable")
		wantError(t, g.publish(claim{id: volumeA, block: true}, "pod"), codes.AlreadyExists, "the other volumeMode")
		must(t, g.Write(g.target(writer, "pod"), "still writable"))
	})
}

func TestAReadOnlyTargetIsNeverLeftWritable(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		c := claim{id: volumeA, readOnly: true}
		g.Attach(volumeA, gib)
		must(t, g.stage(c))
		g.Before = func(string) error { return errors.New("no mount") }
		wantError(t, g.publish(c, "pod"), codes.Internal, "no mount")
		equal(t, "mounts", len(g.Mounts()), 1)

		// The last release left this.
		g.Before = nil
		must(t, g.BindFolder(g.staging(c), g.target(c, "pod"), false))
		g.restart()
		must(t, g.publish(c, "pod"))
		equal(t, "writable", g.Write(g.target(c, "pod"), "x") == nil, false)
	})
}

func TestAVolumeDetachedUnderAPod(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		c := claim{id: volumeA}
		equal(t, "health before the attach", g.health(c), "DiskMissing")
		g.Attach(volumeA, gib)
		equal(t, "health before the stage", g.health(c), "")
		g.start(c)
		g.Detach(volumeA)
		g.Attach(volumeB, gib)
		equal(t, "health", g.health(c), "DiskMissing")
		wantError(t, g.publish(c, "second"), codes.FailedPrecondition, "no attached disk")
		g.stop(c)
		equal(t, "mounts", len(g.Mounts()), 0)
	})
}
