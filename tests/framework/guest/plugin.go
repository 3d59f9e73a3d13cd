package guest

import (
	"context"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	// PluginLog is the file in the guest that the plugin logs to.
	PluginLog = "/run/plugin.log"
	// MetadataAddress is where, inside the guest, the plugin looks for a metadata service.
	MetadataAddress = "127.0.0.1:8775"
	// PodCgroup is the control group of the plugin's pod.
	PodCgroup = "/sys/fs/cgroup/plugin"
)

// StartPlugin kills the plugin if it runs, and starts its node service as a pod: in the files of
// its image, with mounts of its own.
func (g *Guest) StartPlugin(ctx context.Context) (*grpc.ClientConn, error) {
	_, err := g.Run(ctx, fmt.Sprintf(`
		echo +memory >/sys/fs/cgroup/cgroup.subtree_control
		mkdir -p %[1]s
		echo 1 >%[1]s/cgroup.kill
		until grep -q 'populated 0' %[1]s/cgroup.events; do sleep 0.1; done
		printf '[Metadata]\nservice-url = http://%[2]s\n' >/image/etc/config/cloud.conf
		(
			echo 0 >%[1]s/cgroup.procs
			exec /usr/bin/unshare --mount --propagation=unchanged --ipc --pid --fork /pod.sh /bin/cinder-csi-plugin \
				--endpoint=tcp://0.0.0.0:10000 --provide-controller-service=false \
				--cloud-config=/etc/config/cloud.conf --v=4
		) >>%[3]s 2>&1 &
		until netstat -ltn | grep -q :10000; do kill -0 $! || { cat %[3]s; exit 1; }; sleep 0.3; done`,
		PodCgroup, MetadataAddress, PluginLog))
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///"+pluginAddress,
		grpc.WithContextDialer(g.dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
}
