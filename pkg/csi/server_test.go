package csi_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/moorline/moorline/pkg/csi"
	"github.com/moorline/moorline/tests/framework/csicall"
)

// running is a server that stop ends, and whose log is kept at full verbosity.
type running struct {
	stop func()
	log  ktesting.Buffer
}

func socketPath(t *testing.T) string {
	t.Helper()
	// A test's own folder can be too long for a socket.
	dir, err := os.MkdirTemp("", "csi") //nolint:usetesting // See above.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "csi.sock")
}

func serve(t *testing.T, services csi.Services) (string, running) {
	t.Helper()
	logger := ktesting.NewLogger(ktesting.NopTL{},
		ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(10)))
	ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), logger))
	endpoint := "unix://" + socketPath(t)
	listener, err := csi.Listen(ctx, endpoint)
	if err != nil {
		t.Fatal(err)
	}
	var served sync.WaitGroup
	served.Go(func() {
		if err := csi.Serve(ctx, listener, services); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(served.Wait)
	return endpoint, running{stop: cancel, log: logger.GetSink().(ktesting.Underlier).GetBuffer()}
}

func dial(t *testing.T, endpoint string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// scripted is a controller whose CreateVolume does as it is told.
type scripted struct {
	spec.UnimplementedControllerServer
	create func(context.Context) error
}

func (s *scripted) CreateVolume(ctx context.Context, _ *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	return &spec.CreateVolumeResponse{}, s.create(ctx)
}

func TestListenReplacesOnlyASocket(t *testing.T) {
	path := socketPath(t)
	for _, endpoint := range []string{"unix://" + path, "unix:/" + path, "UNIX://" + path, "tcp://127.0.0.1:0"} {
		listener, err := csi.Listen(t.Context(), endpoint)
		if err != nil {
			t.Fatalf("%s: %v", endpoint, err)
		}
		if address := listener.Addr(); address.Network() == "unix" && address.String() != path {
			t.Errorf("%s listens on %s", endpoint, address)
		}
		_ = listener.Close()
	}
	file := path + ".conf"
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, endpoint := range []string{"unix://" + file, path, "unix://", "http://127.0.0.1:0"} {
		if _, err := csi.Listen(t.Context(), endpoint); err == nil {
			t.Errorf("%s was accepted", endpoint)
		}
	}
	if _, err := os.Stat(file); err != nil {
		t.Error(err)
	}
}

func TestStopLetsARunningCallFinish(t *testing.T) {
	started, release := make(chan struct{}), make(chan struct{})
	endpoint, server := serve(t, csi.Services{Controller: &scripted{create: func(ctx context.Context) error {
		close(started)
		<-release
		return ctx.Err()
	}}})
	conn := dial(t, endpoint)
	go func() {
		defer close(release)
		<-started
		server.stop()
		for {
			if _, err := spec.NewIdentityClient(conn).Probe(t.Context(), &spec.ProbeRequest{}); err != nil {
				return
			}
		}
	}()
	if _, err := spec.NewControllerClient(conn).CreateVolume(t.Context(), csicall.Create("a")); err != nil {
		t.Error(err)
	}
}

func TestPanicFailsOneCallWhichIsMeasuredAndLoggedWithoutSecrets(t *testing.T) {
	endpoint, server := serve(t,
		csi.Services{Controller: &scripted{create: func(context.Context) error { panic("bug") }}})
	conn := dial(t, endpoint)
	req := csicall.Create("pvc-1")
	req.Secrets = csicall.Pairs("cloud", "hunter2")
	req.GetVolumeCapabilities()[0].GetMount().MountFlags = []string{"password=hunter2"}
	if _, err := spec.NewControllerClient(conn).CreateVolume(t.Context(), req); status.Code(err) != codes.Internal {
		t.Errorf("got %v", err)
	}
	if reply, err := spec.NewIdentityClient(conn).Probe(t.Context(),
		&spec.ProbeRequest{}); !reply.GetReady().GetValue() {
		t.Errorf("the probe answered %v, %v", reply, err)
	}
	if log := server.log.String(); strings.Contains(log, "hunter2") || !strings.Contains(log, "pvc-1") {
		t.Errorf("logged %s", log)
	}
	page := scrape(t)
	for _, want := range []string{
		`moorline_csi_operation_duration_seconds_count{code="Internal",method="CreateVolume"}`,
		`moorline_csi_operations_in_flight{method="CreateVolume"} 0`,
	} {
		if !strings.Contains(page, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func scrape(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = csi.ServeMetrics(t.Context(), listener) }()
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet,
		"http://"+listener.Addr().String()+"/metrics", http.NoBody)
	reply, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestTopologyIsAdvertisedOnlyWhenItIsOn(t *testing.T) {
	for _, topology := range []bool{false, true} {
		endpoint, _ := serve(t, csi.Services{Topology: topology})
		reply, err := spec.NewIdentityClient(dial(t, endpoint)).GetPluginCapabilities(t.Context(),
			&spec.GetPluginCapabilitiesRequest{})
		if err != nil {
			t.Fatal(err)
		}
		got := reply.String()
		if strings.Contains(got, "VOLUME_ACCESSIBILITY_CONSTRAINTS") != topology ||
			!strings.Contains(got, "CONTROLLER_SERVICE") || !strings.Contains(got, "ONLINE") ||
			!strings.Contains(got, "OFFLINE") {
			t.Errorf("with topology %t: %s", topology, got)
		}
	}
}
