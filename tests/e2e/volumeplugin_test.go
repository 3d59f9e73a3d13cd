package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"google.golang.org/grpc/codes"

	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/csisanity"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestVolumePluginExitsNonZeroOnABadFile(t *testing.T) {
	plugin := newFakeScenario(t, fakecloud.Options{}).StartCSIController(framework.Launch{
		Config: "[BlockStorage]\nzone-map = az1\n", NoWait: true,
	})
	<-plugin.Exited()
	if code := plugin.State().ExitCode(); code == 0 || !strings.Contains(plugin.Log(), "compute-zone:volume-zone") {
		t.Errorf("exit status %d with %s", code, plugin.Log())
	}
}

func TestVolumePluginStartsInAnOutageFollowsItsFileAndStopsCleanly(t *testing.T) {
	s := newFakeScenario(t, fakecloud.Options{})
	s.Proxy.Intercept(cloudproxy.Down)
	plugin := s.StartCSIController(framework.Launch{})
	callCSI(t, csi.NewIdentityClient(plugin.Conn).Probe, &csi.ProbeRequest{})
	if requests := s.Proxy.Requests(); len(requests) > 0 {
		t.Errorf("starting and probing asked %v", requests)
	}
	s.Proxy.Intercept(nil)

	create := csicall.Create("data", csicall.InZones("rack-2"))
	refusedCSI(t, plugin.Controller.CreateVolume, create, codes.ResourceExhausted, "zone-map")
	if err := os.WriteFile(plugin.ConfigPath, []byte(s.ConfigText(volumePageExamples(t, "ini"))), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Eventually("the new zone-map is in use",
		func() error { return onlyError(tryCSI(t, plugin.Controller.CreateVolume, create)) })

	page, err := plugin.Get(t.Context(), "/metrics")
	for _, want := range []string{
		`openstack_api_requests_total{request="volume_create"} 1`,
		`moorline_csi_operation_duration_seconds_count{code="OK",method="CreateVolume"} 1`,
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s (%v)", want, err)
		}
	}
	if plugin.Stop(); !plugin.State().Success() {
		t.Errorf("it stopped with %v", plugin.State())
	}
}

func TestVolumePluginPassesSanityOnARealCloud(t *testing.T) {
	if !framework.RealCloudAsked() {
		t.Skip("pkg/csi runs the whole suite on the fake")
	}
	s := newScenario(t)
	server := s.CreateServers(1)[0]
	settings := sanity.NewTestConfig()
	// The node service only says which server it is on.
	settings.Address = "unix://" + s.StartCSINode(server, t.TempDir(),
		framework.Launch{Config: "[BlockStorage]\nnode-volume-attach-limit = 25"}).Socket
	settings.ControllerAddress = "unix://" + s.StartCSIController(framework.Launch{}).Socket
	settings.TestVolumeSize, settings.TestVolumeExpandSize = csicall.GiB, 2*csicall.GiB
	settings.TestVolumeMutableParameters = csicall.Pairs("type", secondVolumeType())
	settings.IdempotentCount = 2
	csisanity.Run(t, settings, `\[Controller Server\]|Identity Service`)
	if left := s.Leftovers(); len(left) > 0 {
		t.Errorf("left in the cloud: %v", left)
	}
}
