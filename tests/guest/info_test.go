//go:build guest

package guest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/moorline/moorline/tests/framework/guest"
)

func metadataDocument(serverID, name string) string {
	return fmt.Sprintf(`{"uuid": %q, "availability_zone": %q}`, serverID, name)
}

// serveMetadata runs a metadata service on the guest's loopback interface.
func serveMetadata(t *testing.T) {
	t.Helper()
	pid := sh(t, `mkdir -p /run/metadata/openstack/latest
		echo '%s' >/run/metadata/openstack/latest/meta_data.json
		httpd -f -p %s -h /run/metadata >/dev/null 2>&1 &
		until netstat -ltn | grep -q %[2]s; do sleep 0.1; done
		echo $!`, metadataDocument(guest.ServerID, "service"), guest.MetadataAddress)
	t.Cleanup(func() { sh(t, "kill %s", pid) })
}

// register starts the plugin anew, and asks what kubelet asks of it first.
func register(t *testing.T) *csi.NodeGetInfoResponse {
	t.Helper()
	must(t, restartPlugin())
	info, err := plugin.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})
	must(t, err)
	return info
}

func TestOnlyTheServersOwnConfigDriveIsBelieved(t *testing.T) {
	serveMetadata(t)
	for serverID, source := range map[string]string{
		"99999999-9999-4999-8999-999999999999": "service", guest.ServerID: "drive",
	} {
		t.Run(source, func(t *testing.T) {
			v, dir := newVolume(t, 0), t.TempDir()
			document := filepath.Join(dir, "openstack/latest/meta_data.json")
			must(t, os.MkdirAll(filepath.Dir(document), 0o750))
			must(t, os.WriteFile(document, []byte(metadataDocument(serverID, "drive")), 0o600))
			v.onFile("sh", "-c", `genisoimage -quiet -r -J -V config-2 -o "$1" "$0"`, dir)
			v.plug(guest.Virtio, 0)
			await(t, "udevadm settle; test $(readlink -f /dev/disk/by-label/config-2) = %s", v.device())

			info := register(t)
			equal(t, "node ID", info.GetNodeId(), guest.ServerID)
			for _, zone := range info.GetAccessibleTopology().GetSegments() {
				equal(t, "source of the zone", zone, source)
			}
		})
	}
}

func TestTheAttachLimitIsDetectedWhenUnset(t *testing.T) {
	serveMetadata(t)
	ephemeral := newVolume(t, 32*mib)
	disk, err := vm.Plug(guest.Attachment{File: ephemeral.file, Bus: guest.Virtio})
	must(t, err)
	ephemeral.disk = disk
	withFiles(t).plug(guest.Virtio, 0).start()
	provisioned(t, 32*mib, "").plug(guest.Virtio, 0).start()
	equal(t, "limit", register(t).GetMaxVolumesPerNode(), 25)
}
