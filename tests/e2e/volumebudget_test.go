package e2e

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/moorline/moorline/tests/framework/csicall"
)

// TestVolumeRequestBudget counts every request from the first login on. Run it with -v for the figures.
func TestVolumeRequestBudget(t *testing.T) {
	const volumes, atOnce, budget = 20, 10, 220
	v := newVolumeScene(t, newScenario(t))
	servers := v.CreateServers(atOnce)
	ids := make([]string, volumes)

	step := func(name string, call func(i int) error) {
		before, started := len(v.Proxy.Requests()), time.Now()
		var group errgroup.Group
		group.SetLimit(atOnce)
		for i := range volumes {
			group.Go(func() error { return call(i) })
		}
		if err := group.Wait(); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		t.Logf("%s: %d requests in %s", name, len(v.Proxy.Requests())-before, time.Since(started).Round(time.Second))
	}
	step("create", func(i int) error {
		reply, err := tryCSI(t, v.CreateVolume,
			csicall.Create(v.named(fmt.Sprint(i)), csicall.InZones(servers[i%atOnce].Zone)))
		ids[i] = reply.GetVolume().GetVolumeId()
		return err
	})
	step("attach", func(i int) error {
		_, err := tryCSI(t, v.ControllerPublishVolume, csicall.Publish(ids[i], servers[i%atOnce].ID))
		return err
	})
	step("detach", func(i int) error {
		_, err := tryCSI(t, v.ControllerUnpublishVolume, csicall.Unpublish(ids[i], servers[i%atOnce].ID))
		return err
	})
	step("delete", func(i int) error {
		_, err := tryCSI(t, v.DeleteVolume, csicall.Delete(ids[i]))
		return err
	})

	requests, writes := len(v.Proxy.Requests()), len(v.Proxy.Writes())
	t.Logf("all: %d requests, of which %d are writes", requests, writes)
	if requests > budget || writes != 6*volumes {
		t.Errorf("%d requests and %d writes, want at most %d and exactly %d", requests, writes, budget, 6*volumes)
	}
	v.expectNothingLeft()
}
