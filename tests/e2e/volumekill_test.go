package e2e

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/moorline/moorline/pkg/openstack/cinder"
	"github.com/moorline/moorline/tests/framework"
	"github.com/moorline/moorline/tests/framework/cloudproxy"
	"github.com/moorline/moorline/tests/framework/csicall"
)

// dyingPlugin is killed after every write, before it hears the answer, and started again.
type dyingPlugin struct {
	*volumeScene
	current atomic.Pointer[framework.Plugin]
	deaths  int
}

func (d *dyingPlugin) start() {
	plugin := d.StartCSIController(framework.Launch{})
	d.current.Store(plugin)
	d.ControllerClient = plugin.Controller
}

// until repeats a call until it succeeds. Only a death may make it fail.
func (d *dyingPlugin) until(what string, call func() error) {
	d.t.Helper()
	d.Eventually(what, func() error {
		err := call()
		if len(slices.DeleteFunc(d.Proxy.Writes(), isMetadataWrite)) > d.deaths {
			<-d.current.Load().Exited()
			d.deaths++
			d.start()
		} else if err != nil && !errors.Is(err, errSnapshotNotReady) {
			d.t.Fatalf("%s: %v", what, err)
		}
		return err
	})
}

// isMetadataWrite is spared. An attach is recorded anew before each try, so it would never be sent.
func isMetadataWrite(write cloudproxy.Request) bool { return strings.Contains(write.Path, "/metadata") }

var errSnapshotNotReady = errors.New("the snapshot is not ready")

func TestVolumeWorkSurvivesADeathAfterEveryWrite(t *testing.T) {
	s := newScenario(t)
	server := s.CreateServers(1)[0]
	d := &dyingPlugin{volumeScene: &volumeScene{Framework: s, t: t, cinder: cinder.New(s.API)}}
	s.Proxy.OnWrite(func(write cloudproxy.Request) {
		if !isMetadataWrite(write) {
			d.current.Load().Kill()
		}
	})
	d.start()

	var id, backup string
	d.until("create", func() error {
		reply, err := tryCSI(t, d.CreateVolume, csicall.Create(d.named("data"), csicall.InZones(server.Zone)))
		id = reply.GetVolume().GetVolumeId()
		return err
	})
	d.until("attach", func() error {
		return onlyError(tryCSI(t, d.ControllerPublishVolume, csicall.Publish(id, server.ID)))
	})
	d.until("grow", func() error { return onlyError(tryCSI(t, d.ControllerExpandVolume, csicall.Expand(id, 2))) })
	d.until("retype", func() error {
		return onlyError(tryCSI(t, d.ControllerModifyVolume, csicall.Retype(id, secondVolumeType())))
	})
	d.until("back up", func() error {
		reply, err := tryCSI(t, d.CreateSnapshot,
			csicall.Snapshot(d.named("backup"), id, "type", "backup", "force-create", "true"))
		if backup = reply.GetSnapshot().GetSnapshotId(); err == nil && !reply.GetSnapshot().GetReadyToUse() {
			return errSnapshotNotReady
		}
		return err
	})
	if volume := d.expect(id, cinder.InUse, 1); volume.SizeGiB != 2 || volume.Type != secondVolumeType() {
		t.Errorf("the volume ended as %+v", volume)
	}
	if left := s.Leftovers(); len(left) != 2 {
		t.Errorf("the cloud has %v, want one volume and one backup", left)
	}

	d.until("detach", func() error {
		return onlyError(tryCSI(t, d.ControllerUnpublishVolume, csicall.Unpublish(id, server.ID)))
	})
	d.until("delete the backup",
		func() error { return onlyError(tryCSI(t, d.DeleteSnapshot, csicall.DeleteSnapshot(backup))) })
	// A delete asks before it reads, so the retry sends one more, which changes nothing.
	s.Proxy.OnWrite(func(cloudproxy.Request) { s.Proxy.OnWrite(nil); d.current.Load().Kill() })
	if _, err := tryCSI(t, d.DeleteVolume, csicall.Delete(id)); err == nil {
		t.Error("the delete outlived its write")
	}
	d.start()
	callCSI(t, d.DeleteVolume, csicall.Delete(id))

	d.expectNothingLeft()
	// Create, attach, grow, retype, back up, detach, and the backup's delete. A real Nova may still list an
	// attachment that Cinder has dropped, and is then asked again.
	detaches := slices.DeleteFunc(s.Proxy.Writes(), func(write cloudproxy.Request) bool {
		return !strings.Contains(write.Path, "/os-volume_attachments/")
	})
	if want := 6 + len(detaches); d.deaths != want || s.Fake != nil && want != 7 {
		t.Errorf("%d deaths before the last; the writes were %v", d.deaths, s.Proxy.Writes())
	}
}

func onlyError[Reply any](_ Reply, err error) error { return err }
