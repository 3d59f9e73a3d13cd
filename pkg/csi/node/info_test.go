package node_test

import (
	"maps"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/csi/host"
	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

func TestTopology(t *testing.T) {
	for name, tc := range map[string]struct {
		options node.Options
		want    map[string]string
	}{
		"off":       {node.Options{AdditionalTopology: map[string]string{"region": "r1"}}, nil},
		"sanitised": {node.Options{Topology: true}, map[string]string{contract.ZoneKey: "zone-one"}},
		"overridden": {
			node.Options{
				Topology: true, AdditionalTopology: map[string]string{contract.ZoneKey: "all", "region": "r1"},
			},
			map[string]string{contract.ZoneKey: "all", "region": "r1"},
		},
	} {
		tc.options.Metadata = memdisk.Metadata{ServerID: "server", Zone: "zone one"}
		info, err := node.New(tc.options).NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
		must(t, err)
		if got := info.GetAccessibleTopology().GetSegments(); info.GetNodeId() != "server" ||
			!maps.Equal(got, tc.want) {
			t.Errorf("%s: got %v, want the segments %v", name, info, tc.want)
		}
	}
}

func TestAttachLimit(t *testing.T) {
	detect := config.BlockStorage{DetectAttachLimit: true}
	for name, tc := range map[string]struct {
		settings config.BlockStorage
		bus      host.Bus
		want     int64
	}{
		"unset":    {config.BlockStorage{}, host.Virtio, 0},
		"as given": {config.BlockStorage{NodeVolumeAttachLimit: 10}, host.Virtio, 10},
		"negative": {config.BlockStorage{NodeVolumeAttachLimit: -1}, host.Virtio, 256},
		"too high": {config.BlockStorage{NodeVolumeAttachLimit: 999}, host.Virtio, 256},
		// The root disk is on virtio, so it counts only there.
		"virtio-blk":     {detect, host.Virtio, 26 - 3},
		"virtio-scsi":    {detect, host.SCSI, 256 - 2},
		"ESXi":           {detect, host.ESXi, 60 - 2},
		"given, less":    {config.BlockStorage{DetectAttachLimit: true, NodeVolumeAttachLimit: 10}, host.Virtio, 7},
		"never no limit": {config.BlockStorage{DetectAttachLimit: true, NodeVolumeAttachLimit: 3}, host.Virtio, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, func(t *testing.T, g *guest) {
				const operators = "33333333-3333-4333-8333-333333333333"
				g.settings = tc.settings
				onBus := func(d *host.Disk) { d.Bus = tc.bus }
				g.Attach("swap", gib, onBus, noSerial)
				g.Attach(volumeA, gib, onBus)
				g.Attach(volumeB, gib, onBus)
				g.Attach(operators, gib, onBus)
				g.start(claim{id: volumeA})
				must(t, kubelet{g.Server, t, "/srv"}.mountByHand(operators))
				info, err := g.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
				must(t, err)
				equal(t, "limit", info.GetMaxVolumesPerNode(), tc.want)
			})
		})
	}
}

// mountByHand mounts a volume outside kubelet's folders.
func (k kubelet) mountByHand(id string) error {
	_, err := k.NodeStageVolume(k.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: id, StagingTargetPath: k.dir, VolumeCapability: claim{}.capability(),
	})
	return err
}
