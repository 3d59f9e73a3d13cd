package node_test

import (
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/metadata"
)

func noSerial(d *host.Disk) { d.Serials = nil }

func cloudNames(device string) map[string]string {
	return map[string]string{contract.DevicePath: device}
}

func TestTheCloudsDeviceNameIsNotUsed(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.holding(volumeA, "ext4")
		other := g.Attach(volumeB, gib)
		g.Attach(volumeA, gib)
		data, err := g.Read(g.start(claim{id: volumeA, publish: cloudNames(other)}))
		must(t, err)
		equal(t, "data", data, "data of "+volumeA)
		equal(t, "formats of the other disk", g.store.Volume(volumeB).Formats, 0)
		equal(t, "scans", g.Scans(), 0)
	})
}

func TestALateDiskIsStagedWithinASecond(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		const late = 12345 * time.Millisecond
		start := time.Now()
		time.AfterFunc(late, func() { g.Attach(volumeA, gib) })
		must(t, g.stage(claim{id: volumeA}))
		if lag := time.Since(start) - late; lag > time.Second {
			t.Errorf("staged %s after the disk appeared", lag)
		}
	})
}

func TestWaitingVolumesShareTheirScans(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		var calls sync.WaitGroup
		errs := make([]error, 10)
		for i := range errs {
			calls.Go(func() { errs[i] = g.stage(claim{id: volumeA + string(rune('a'+i))}) })
		}
		calls.Wait()
		for _, err := range errs {
			wantError(t, err, codes.NotFound, "it has /dev/vda (no serial)")
		}
		equal(t, "scans in 30 seconds", g.Scans(), 6)
	})
}

func TestTwoDisksWithOneSerial(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		g.Attach(volumeB, gib, func(d *host.Disk) { d.Serials = []string{volumeA} })
		wantError(t, g.stage(claim{id: volumeA}), codes.FailedPrecondition, "several disks")

		g.Attach(volumeB, gib, func(d *host.Disk) { d.State = host.Offline })
		must(t, g.stage(claim{id: volumeA}))
		equal(t, "formats of the offline disk", g.store.Volume(volumeB).Formats, 0)
	})
}

func TestADiskSwappedMidwayIsLeftAlone(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.holding(volumeB, "ext4")
		g.Attach(volumeA, gib)
		g.holding(volumeA, "ext4")
		g.Before = func(method string) error {
			if method == "Repair" {
				g.Detach(volumeA)
				g.Attach(volumeB, gib)
			}
			return nil
		}
		wantError(t, g.stage(claim{id: volumeA}), codes.Aborted, "detached during")
		equal(t, "mounts", len(g.Mounts()), 0)
	})
}

func TestAWrongMountIsUndone(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.holding(volumeB, "ext4")
		g.Attach(volumeA, gib)
		g.Before = func(method string) error {
			if method == "MountDisk" {
				g.Detach(volumeA)
				g.Attach(volumeB, gib)
			}
			return nil
		}
		wantError(t, g.stage(claim{id: volumeA}), codes.Internal, "not this volume")
		equal(t, "mounts", len(g.Mounts()), 0)
	})
}

func TestTrustDevicePath(t *testing.T) {
	for name, tc := range map[string]struct {
		trust  bool
		device string
		code   codes.Code
		text   string
	}{
		"off":                   {false, "/dev/vdb", codes.NotFound, "no disk"},
		"a disk with no serial": {true, "/dev/vdb", codes.OK, ""},
		"another volume":        {true, "/dev/vdc", codes.FailedPrecondition, "another volume"},
		"the root disk":         {true, "/dev/vda", codes.FailedPrecondition, "already uses"},
		"no such disk":          {true, "/dev/../etc/passwd", codes.NotFound, "no disk"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, block := range []bool{false, true} {
				inGuest(t, func(t *testing.T, g *guest) {
					g.settings.TrustDevicePath = tc.trust
					g.Attach(volumeA, gib, noSerial)
					g.Attach(volumeB, gib)
					c := claim{id: volumeA, block: block, publish: cloudNames(tc.device)}
					wantError(t, g.stage(c), tc.code, tc.text)
					equal(t, "published", g.publish(c, "pod") == nil, tc.code == codes.OK)
					equal(t, "formats of the other volume", g.store.Volume(volumeB).Formats, 0)
				})
			}
		})
	}
}

func TestTrustIsTheLastResort(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.settings.TrustDevicePath = true
		scratch := g.Attach("scratch", gib, noSerial)
		time.AfterFunc(2*time.Second, func() { g.Attach(volumeA, gib) })
		must(t, g.stage(claim{id: volumeA, publish: cloudNames(scratch)}))
		equal(t, "formats of the scratch disk", g.store.Volume("scratch").Formats, 0)
	})
}

func TestABusAddressBeatsTheDeviceName(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		scratch := g.Attach("scratch", gib, noSerial)
		g.Attach(volumeA, gib, noSerial)
		g.SetAddress("scsi", "0:0:0:1", "vdc")
		g.metadata.Attached = []metadata.Device{{Type: "disk", Serial: volumeA, Bus: "scsi", Address: "0:0:0:1"}}
		c := claim{id: volumeA, publish: cloudNames(scratch)}
		wantError(t, g.stage(c), codes.NotFound, "no disk")

		g.settings.TrustDevicePath = true
		must(t, g.stage(c))
		equal(t, "formats", g.store.Volume(volumeA).Formats, 1)
	})
}

func TestAStaleDeviceIsRemovedAndNeverUsed(t *testing.T) {
	for state, reason := range map[host.State]string{host.Unplugged: "DiskMissing", host.Replaced: "WrongDisk"} {
		inGuest(t, func(t *testing.T, g *guest) {
			stale := func(d *host.Disk) { d.State = state }
			c := claim{id: volumeA}
			g.Attach(volumeA, gib, stale)
			wantError(t, g.stage(c), codes.NotFound, "no disk")
			equal(t, "formats", g.store.Volume(volumeA).Formats, 0)

			g.Attach(volumeA, gib)
			g.start(c)
			g.Attach(volumeA, gib, stale)
			equal(t, "health", g.health(c), reason)
			disks, err := g.Disks()
			must(t, err)
			equal(t, "disks left", len(disks), 1)
		})
	}
}

func TestADiskThatDoesNotAnswerIsNotUsed(t *testing.T) {
	for state, reason := range map[host.State]string{
		host.Unresponsive: "DiskUnresponsive", host.Offline: "DiskOffline",
	} {
		inGuest(t, func(t *testing.T, g *guest) {
			c := claim{id: volumeA}
			g.Attach(volumeA, gib)
			g.start(c)
			g.Attach(volumeA, gib, func(d *host.Disk) { d.State = state })
			equal(t, "health", g.health(c), reason)
			g.stop(c)
			wantError(t, g.stage(c), codes.Unavailable, "/dev/vdb")
		})
	}
}

func TestADeviceThatCarriesAnotherVolumesMountIsRefused(t *testing.T) {
	inGuest(t, func(t *testing.T, g *guest) {
		g.Attach(volumeA, gib)
		g.start(claim{id: volumeA})
		g.Attach(volumeA, gib, func(d *host.Disk) { d.Serials = []string{volumeB} })
		wantError(t, g.stage(claim{id: volumeB}), codes.FailedPrecondition, "staged as another volume")
	})
}
