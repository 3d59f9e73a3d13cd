package volume

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

const sidecarTimeout = 3 * time.Minute

// fixture is a Service on a fake cloud with two servers and a volume, in simulated time.
type fixture struct {
	*Service
	t                       *testing.T
	cloud                   *fakecloud.Cloud
	transport               http.RoundTripper
	first, second, volumeID string
}

func run(t *testing.T, cinder fakecloud.CinderOptions, test func(f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := fakecloud.New(fakecloud.Options{Cinder: cinder, Delays: fakecloud.Delays{
			Volume: 3 * time.Second, Attach: 4 * time.Second, Snapshot: 5 * time.Second,
		}})
		f := &fixture{
			t: t, cloud: cloud, transport: cloud, volumeID: cloud.AddVolume(fakecloud.VolumeSpec{}).ID,
			first:  cloud.AddServer(fakecloud.ServerSpec{Name: "first"}).ID,
			second: cloud.AddServer(fakecloud.ServerSpec{Name: "second"}).ID,
		}
		f.restart()
		test(f)
	})
}

func (f *fixture) restart() {
	client, err := openstack.NewClient(f.cloud.Config(), openstack.Options{Transport: f.transport})
	f.must(err)
	f.Service = New(client, Options{
		Cluster: "blue", Settings: func() config.BlockStorage { return config.BlockStorage{} },
	})
}

// ctx has the deadline of one sidecar call.
func (f *fixture) ctx() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), sidecarTimeout)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) fails(err error, kind Kind, mention string) {
	f.t.Helper()
	if err == nil || KindOf(err) != kind || !strings.Contains(err.Error(), mention) {
		f.t.Fatalf("got %v of kind %d, want kind %d with %q", err, KindOf(err), kind, mention)
	}
}

// retry repeats a call for as long as it runs out of time, as a sidecar does.
func (f *fixture) retry(call func(context.Context) error) (err error) {
	for range 10 {
		if err = call(f.ctx()); KindOf(err) != Pending {
			break
		}
	}
	return err
}

func (f *fixture) attach(volumeID, serverID string) error {
	_, err := f.Attach(f.ctx(), AttachRequest{VolumeID: volumeID, ServerID: serverID})
	return err
}

func (f *fixture) expectStatus(id, want string) {
	f.t.Helper()
	if got := f.cloud.Snapshot().Volumes.Get(id).Status; got != want {
		f.t.Errorf("the volume is %q, want %q", got, want)
	}
}

func (f *fixture) expectCounts(volumes, snapshots, backups int) {
	f.t.Helper()
	state := f.cloud.Snapshot()
	got := [...]int{state.Volumes.Len(), state.Snapshots.Len(), state.Backups.Len()}
	if want := [...]int{volumes, snapshots, backups}; got != want {
		f.t.Errorf("volumes, snapshots and backups: %v, want %v", got, want)
	}
}

// post creates something as another program would, waits for it, and returns its ID.
func (f *fixture) post(kind, format string, args ...any) string {
	f.t.Helper()
	var reply map[string]struct{ ID string }
	f.must(f.cloud.Do(fakecloud.BlockStorage, "POST", kind+"s",
		fmt.Sprintf(`{%q:{%s}}`, kind, fmt.Sprintf(format, args...)), &reply))
	time.Sleep(time.Minute)
	return reply[kind].ID
}

func cinderCall(method, path string) fakecloud.Match {
	return fakecloud.Match{Service: fakecloud.BlockStorage, Method: method, Path: path}
}
