package controller

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const (
	testCluster    = "blue"
	sidecarTimeout = 3 * time.Minute
	absentID       = "00000000-0000-4000-8000-000000000000"
)

// fixture is a controller on a fake cloud with two servers, in a bubble where waiting is free.
type fixture struct {
	*Server
	t             *testing.T
	cloud         *fakecloud.Cloud
	settings      config.BlockStorage
	first, second string
}

func run(t *testing.T, options fakecloud.Options, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		if options.Delays == (fakecloud.Delays{}) {
			options.Delays = fakecloud.Delays{
				Volume: 3 * time.Second, Attach: 4 * time.Second, Snapshot: 5 * time.Second,
			}
		}
		f := &fixture{t: t, cloud: fakecloud.New(options)}
		f.first = f.cloud.AddServer(fakecloud.ServerSpec{Name: "first"}).ID
		f.second = f.cloud.AddServer(fakecloud.ServerSpec{Name: "second"}).ID
		f.restart()
		test(f)
	})
}

// each runs a test once for each case, by name, on a healthy cloud.
func each[Case any](t *testing.T, cases map[string]Case, test func(f *fixture, c Case)) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { run(t, fakecloud.Options{}, func(f *fixture) { test(f, c) }) })
	}
}

func (f *fixture) client(cloud *fakecloud.Cloud) *openstack.Client {
	client, err := openstack.NewClient(cloud.Config(), openstack.Options{Transport: cloud})
	if err != nil {
		f.t.Fatal(err)
	}
	return client
}

// restart replaces the process, so that nothing is remembered.
func (f *fixture) restart(changes ...func(*Options)) {
	options := Options{
		Clouds: map[string]*openstack.Client{"": f.client(f.cloud)}, Cluster: testCluster, Topology: true,
		Settings: func() config.BlockStorage { return f.settings },
	}
	for _, change := range changes {
		change(&options)
	}
	f.Server = New(options)
}

func try[Request, Reply any](f *fixture, method func(
	context.Context, Request,
) (Reply, error), req Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(f.t.Context(), sidecarTimeout)
	defer cancel()
	return method(ctx, req)
}

func must[Request, Reply any](f *fixture, method func(context.Context, Request) (Reply, error), req Request) Reply {
	f.t.Helper()
	reply, err := try(f, method, req)
	if err != nil {
		f.t.Fatalf("%T: %v", req, err)
	}
	return reply
}

func fails[Request, Reply any](f *fixture, method func(
	context.Context, Request,
) (Reply, error), req Request, code codes.Code, mentions ...string) {
	f.t.Helper()
	_, err := try(f, method, req)
	if status.Code(err) != code {
		f.t.Fatalf("%T: got %v, want %s", req, err, code)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			f.t.Errorf("%T: %q does not mention %q", req, err, text)
		}
	}
}

func (f *fixture) provision(name string, options ...csicall.Option) *csi.Volume {
	f.t.Helper()
	return must(f, f.CreateVolume, csicall.Create(name, options...)).GetVolume()
}

func (f *fixture) create(name string, options ...csicall.Option) string {
	f.t.Helper()
	return f.provision(name, options...).GetVolumeId()
}

// attached adds a volume that is attached to the first server and carries none of our marks.
func (f *fixture) attached() string {
	id := f.cloud.AddVolume(fakecloud.VolumeSpec{}).ID
	f.cloud.AttachVolume(f.first, id)
	return id
}

func (f *fixture) readySnapshot(name, volumeID string, parameters ...string) string {
	f.t.Helper()
	for range 20 {
		if snapshot := must(f, f.CreateSnapshot,
			csicall.Snapshot(name, volumeID, parameters...)).GetSnapshot(); snapshot.GetReadyToUse() {
			return snapshot.GetSnapshotId()
		}
		time.Sleep(2 * time.Second)
	}
	f.t.Fatalf("snapshot %s never got ready", name)
	return ""
}

func (f *fixture) volume(id string) *fakecloud.Volume {
	f.t.Helper()
	v := f.cloud.Snapshot().Volumes.Get(id)
	if v == nil {
		f.t.Fatalf("volume %s does not exist", id)
	}
	return v
}

func (f *fixture) setStatus(id, status string) {
	f.cloud.EditVolume(id, func(v *fakecloud.Volume) { v.Status = status })
}

func (f *fixture) expectStatus(id, want string, attachments int) {
	f.t.Helper()
	if v := f.volume(id); v.Status != want || len(v.Attachments) != attachments {
		f.t.Errorf("the volume is %s with %d attachments, want %s with %d",
			v.Status, len(v.Attachments), want, attachments)
	}
}

func (f *fixture) expectCounts(volumes, snapshots, backups int) {
	f.t.Helper()
	state := f.cloud.Snapshot()
	got := [...]int{len(state.Volumes.All()), len(state.Snapshots.All()), len(state.Backups.All())}
	if want := [...]int{volumes, snapshots, backups}; got != want {
		f.t.Errorf("volumes, snapshots and backups: %v, want %v", got, want)
	}
}

func (f *fixture) expectWrites(want int) {
	f.t.Helper()
	if writes := f.cloud.Writes(); len(writes) != want {
		f.t.Errorf("%d writes, want %d: %v", len(writes), want, writes)
	}
}

func cinderCall(method, path string) fakecloud.Match {
	return fakecloud.Match{Service: fakecloud.BlockStorage, Method: method, Path: path}
}

func novaCall(method string) fakecloud.Match {
	return fakecloud.Match{Service: fakecloud.Compute, Method: method, Path: "os-volume_attachments"}
}

// heal removes the faults and lets the client's backoff run out.
func (f *fixture) heal() {
	f.cloud.ClearFaults()
	time.Sleep(time.Minute)
}
