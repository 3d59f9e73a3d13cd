package csi_test

import (
	"testing"
	"time"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi"
	"github.com/moorline/moorline/pkg/csi/controller"
	"github.com/moorline/moorline/pkg/csi/node"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/csisanity"
	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/memdisk"
)

func TestSanity(t *testing.T) {
	const attachLimit = 3
	disks := memdisk.NewStore()
	cloud := fakecloud.New(fakecloud.Options{
		Disks: hooksFor(disks), Quotas: map[fakecloud.Quota]int{fakecloud.ServerDisks: attachLimit + 1},
	})
	server := cloud.AddServer(fakecloud.ServerSpec{Name: "node"})
	machine := disks.Machine(server.ID)
	machine.RealPaths = true

	login := cloud.Config()
	login.RateLimit = 10_000
	client, err := openstack.NewClient(login, openstack.Options{Transport: cloud})
	if err != nil {
		t.Fatal(err)
	}
	endpoint, _ := serve(t, csi.Services{
		Topology: true, Version: "test",
		Controller: controller.New(controller.Options{
			Clouds: map[string]*openstack.Client{"": client}, Topology: true, PollInterval: time.Millisecond,
		}),
		Node: node.New(node.Options{
			Machine: machine, Metadata: memdisk.Metadata{ServerID: server.ID, Zone: server.Zone}, Topology: true,
			Settings: func() config.BlockStorage { return config.BlockStorage{NodeVolumeAttachLimit: attachLimit} },
		}),
	})

	settings := sanity.NewTestConfig()
	settings.Address = endpoint
	settings.TestNodeVolumeAttachLimit = true
	settings.TestVolumeMutableParameters = csicall.Pairs("type", "fast")
	csisanity.Run(t, settings, "")

	if left := cloud.Snapshot().Volumes.All(); len(left) > 0 {
		t.Errorf("%d volumes were left", len(left))
	}
}

func hooksFor(disks *memdisk.Store) fakecloud.DiskHooks {
	resize := func(id string, sizeGiB int) error {
		disks.Resize(id, int64(sizeGiB)*csicall.GiB)
		return nil
	}
	return fakecloud.DiskHooks{
		Create: func(id, _ string, sizeGiB int) error { return resize(id, sizeGiB) },
		Extend: resize,
		Attach: func(serverID, volumeID, _ string) error {
			disks.Machine(serverID).Attach(volumeID, disks.Volume(volumeID).Bytes)
			return nil
		},
		Detach: func(serverID, volumeID string) error {
			disks.Machine(serverID).Detach(volumeID)
			return nil
		},
	}
}
