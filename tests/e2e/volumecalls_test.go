package e2e

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/csicall"
)

// sidecarTimeout is the --timeout that the chart gives the sidecars.
const sidecarTimeout = 3 * time.Minute

// The volume types that the scenarios need. The defaults are the lab's.
func secondVolumeType() string { return cmp.Or(os.Getenv("MOORLINE_E2E_VOLUME_TYPE"), "fast") }

func multiattachVolumeType() string {
	return cmp.Or(os.Getenv("MOORLINE_E2E_MULTIATTACH_TYPE"), "multiattach")
}

type csiMethod[Request, Reply any] func(context.Context, Request, ...grpc.CallOption) (Reply, error)

func tryCSI[Request, Reply any](t *testing.T, method csiMethod[Request, Reply], req Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(t.Context(), sidecarTimeout)
	defer cancel()
	return method(ctx, req)
}

// callCSI makes one call, which must succeed at the first try.
func callCSI[Request, Reply any](t *testing.T, method csiMethod[Request, Reply], req Request) Reply {
	t.Helper()
	reply, err := tryCSI(t, method, req)
	if err != nil {
		t.Fatalf("%T: %v", req, err)
	}
	return reply
}

// refusedCSI makes one call, which must fail with the code and mention the text.
func refusedCSI[Request, Reply any](
	t *testing.T, method csiMethod[Request, Reply], req Request, code codes.Code, text string,
) {
	t.Helper()
	if _, err := tryCSI(t, method, req); status.Code(err) != code ||
		!strings.Contains(status.Convert(err).Message(), text) {
		t.Errorf("%T: got %v, want %s with %q", req, err, code, text)
	}
}

// volumeScene is a controller service, called as the sidecars would call it.
type volumeScene struct {
	*framework.Framework
	csi.ControllerClient
	t      *testing.T
	cinder *cinder.Client
}

func newVolumeScene(t *testing.T, s *framework.Framework) *volumeScene {
	t.Helper()
	return &volumeScene{
		Framework: s, ControllerClient: s.StartCSIController(framework.Launch{}).Controller, t: t,
		cinder: cinder.New(s.API),
	}
}

// named makes a name that no other run in the project has.
func (v *volumeScene) named(name string) string { return v.ClusterName + "-" + name }

func (v *volumeScene) create(name string, options ...csicall.Option) string {
	v.t.Helper()
	return callCSI(v.t, v.CreateVolume, csicall.Create(v.named(name), options...)).GetVolume().GetVolumeId()
}

func (v *volumeScene) readySnapshot(name, volumeID string, parameters ...string) (id string) {
	v.t.Helper()
	v.Eventually("snapshot "+name+" is ready", func() error {
		snapshot := callCSI(v.t, v.CreateSnapshot,
			csicall.Snapshot(v.named(name), volumeID, parameters...)).GetSnapshot()
		if id = snapshot.GetSnapshotId(); !snapshot.GetReadyToUse() {
			return errors.New("not ready")
		}
		return nil
	})
	return id
}

// expect reads a volume from Cinder at once: success means that there is nothing left to wait for.
func (v *volumeScene) expect(id string, want cinder.Status, servers int) cinder.Volume {
	v.t.Helper()
	volume, err := v.cinder.Volume(v.t.Context(), id)
	if err != nil || volume.Status != want || len(volume.Servers()) != servers {
		v.t.Fatalf("volume %s is %s on %v (%v), want %s on %d servers",
			id, volume.Status, volume.Servers(), err, want, servers)
	}
	return volume
}

func (v *volumeScene) expectNothingLeft() {
	v.t.Helper()
	if left := v.Leftovers(); len(left) > 0 {
		v.t.Errorf("left in the cloud: %v", left)
	}
}
