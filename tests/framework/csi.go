package framework

import (
	"context"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/csi/contract"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/tests/framework/toolbox"
)

// Plugin is a running cinder-csi-plugin.
type Plugin struct {
	*Program
	Socket     string
	Conn       *grpc.ClientConn
	Controller csi.ControllerClient
	Node       csi.NodeClient
}

// StartCSIController starts the driver's controller service, without sidecars.
func (s *Framework) StartCSIController(launch Launch) *Plugin {
	s.t.Helper()
	container := s.installed(toolbox.CinderPlugin, "--provide-controller-service=false")
	args := withFlags(container.args, "--cluster="+s.ClusterName, "--kubeconfig="+s.kubeconfig(launch, container),
		"--provide-node-service=false")
	return s.startPlugin(args, s.configPath(launch), launch)
}

// StartCSINode starts the driver's node service as if on server, with no credentials. It looks
// for /dev and /sys under hostRoot.
func (s *Framework) StartCSINode(server nova.Server, hostRoot string, launch Launch) *Plugin {
	s.t.Helper()
	container := s.installed(toolbox.CinderPlugin, "--provide-node-service=false")
	conf := filepath.Join(s.Dir, "node-"+uniqueName()+".conf")
	check(s.t, os.WriteFile(conf, []byte(s.metadataSection(serveMetadata(s.t, &server))+launch.Config+"\n"), 0o600))
	return s.startPlugin(withFlags(container.args, "--host-root="+hostRoot), conf, launch)
}

func (s *Framework) startPlugin(args []string, conf string, launch Launch) *Plugin {
	s.t.Helper()
	socket, address := filepath.Join(s.Dir, uniqueName()+".sock"), "127.0.0.1:"+s.freePort()
	args = withFlags(args, "--endpoint=unix://"+socket, "--cloud-config="+conf, "--http-endpoint="+address)
	program := s.launch(toolbox.CinderPlugin, args, launch, &Program{ConfigPath: conf, URL: "http://" + address})
	if !launch.NoWait {
		s.await(program.Process, func(context.Context) error {
			_, err := os.Stat(socket)
			return err
		})
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return &Plugin{
		Program: program, Socket: socket, Conn: conn, Controller: csi.NewControllerClient(conn),
		Node: csi.NewNodeClient(conn),
	}
}

// StartProvisioner starts the real csi-provisioner beside a controller, and the Kubernetes
// controller that binds claims. It provisions only once RegisterCSINode has named a zone.
func (s *Framework) StartProvisioner(controller *Plugin) {
	s.t.Helper()
	binder, err := s.StartControllers(s.t.Context(), "persistentvolume-binder-controller")
	check(s.t, err)
	s.track(binder)
	s.StartInstalledSidecar(toolbox.CSIProvisioner, controller)
}

// StartSnapshotter installs the VolumeSnapshot CRDs, and starts the real csi-snapshotter
// beside a controller and the snapshot controller. Call it before StartProvisioner.
func (s *Framework) StartSnapshotter(controller *Plugin) {
	s.t.Helper()
	check(s.t, s.InstallSnapshotCRDs(s.t.Context()))
	s.Run(s.tool(toolbox.SnapshotController), []string{"--kubeconfig=" + s.Kubeconfig})
	s.StartInstalledSidecar(toolbox.CSISnapshotter, controller)
}

func (s *Framework) tool(name string) string {
	s.t.Helper()
	path, err := toolbox.Find(s.t.Context(), name)
	check(s.t, err)
	return path
}

// RegisterCSINode does for a server's Node what a kubelet does when the driver registers.
func (s *Framework) RegisterCSINode(server nova.Server) {
	s.t.Helper()
	label := `{"metadata": {"labels": {"` + contract.ZoneKey + `": "` + server.Zone + `"}}}`
	_, err := s.Client.CoreV1().Nodes().Patch(s.t.Context(), server.Name, types.MergePatchType, []byte(label),
		metav1.PatchOptions{})
	check(s.t, err)
	_, err = s.Client.StorageV1().CSINodes().Create(s.t.Context(), &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name},
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{
			{Name: contract.DriverName, NodeID: server.ID, TopologyKeys: []string{contract.ZoneKey}},
		}},
	}, metav1.CreateOptions{})
	check(s.t, err)
}
