package controller

import (
	"context"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func (f *fixture) inParallel(count, atOnce int, call func(i int) error) {
	f.t.Helper()
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i := range count {
		group.Go(func() error { return call(i) })
	}
	if err := group.Wait(); err != nil {
		f.t.Fatal(err)
	}
}

func onlyError[Reply any](_ Reply, err error) error { return err }

func TestTwentyVolumesTakeAtMost220Requests(t *testing.T) {
	for _, delay := range []time.Duration{time.Second, 5 * time.Second, 15 * time.Second} {
		run(t, fakecloud.Options{
			Latency: 200 * time.Millisecond, Delays: fakecloud.Delays{Volume: delay, Attach: delay},
		}, func(f *fixture) {
			ids, servers := make([]string, 20), make([]string, 10)
			for i := range servers {
				servers[i] = f.cloud.AddServer(fakecloud.ServerSpec{Name: fmt.Sprint(i)}).ID
			}
			f.inParallel(20, 10, func(i int) error {
				reply, err := try(f, f.CreateVolume, csicall.Create(fmt.Sprint(i), csicall.InZones("az1")))
				ids[i] = reply.GetVolume().GetVolumeId()
				return err
			})
			f.inParallel(20, 10, func(i int) error {
				return onlyError(try(f, f.ControllerPublishVolume, csicall.Publish(ids[i], servers[i%10])))
			})
			f.inParallel(20, 10, func(i int) error {
				return onlyError(try(f, f.ControllerUnpublishVolume, csicall.Unpublish(ids[i], servers[i%10])))
			})
			f.inParallel(20, 10, func(i int) error { return onlyError(try(f, f.DeleteVolume, csicall.Delete(ids[i]))) })
			f.expectWrites(120)
			f.expectCounts(0, 0, 0)
			if requests := len(f.cloud.Requests()); requests > 220 {
				t.Errorf("with each step taking %s: %d requests", delay, requests)
			} else {
				t.Logf("with each step taking %s: %d requests", delay, requests)
			}
		})
	}
}

func TestTwentyVolumesWaitAsCheaplyAsOne(t *testing.T) {
	reads := func(inFlight, bystanders int) (count int) {
		run(t, fakecloud.Options{Delays: fakecloud.Delays{Volume: time.Minute}}, func(f *fixture) {
			for range bystanders {
				f.cloud.AddVolume(fakecloud.VolumeSpec{})
			}
			time.Sleep(time.Hour)
			f.inParallel(inFlight, inFlight, func(i int) error {
				return onlyError(try(f, f.CreateVolume, csicall.Create(fmt.Sprint(i))))
			})
			count = f.cloud.Count(cinderCall("GET", "^volumes"))
		})
		return count
	}
	one, twenty := reads(1, 0), reads(20, 0)
	// In a project too large for one page, each name must first be looked up by itself.
	amongMany := reads(20, 500) - 20
	if twenty > one+2 || amongMany > one+2 {
		t.Errorf("reads: %d for one volume, %d for twenty, %d for twenty among 500", one, twenty, amongMany)
	}
}

func TestSharedReadOutlivesACallerAndAFailure(t *testing.T) {
	run(t, fakecloud.Options{Latency: time.Second}, func(f *fixture) {
		ids := []string{f.attached(), f.attached(), f.attached()}
		f.cloud.Inject(fakecloud.Fault{Match: cinderCall("GET", "^volumes/detail"), Skip: 1, Status: 400})
		f.inParallel(3, 3, func(i int) error {
			if i > 0 {
				time.Sleep(time.Millisecond)
				return onlyError(try(f, f.ControllerUnpublishVolume, csicall.Unpublish(ids[i], f.first)))
			}
			ctx, cancel := context.WithCancel(f.t.Context())
			defer time.AfterFunc(500*time.Millisecond, cancel).Stop()
			if _, err := f.ControllerUnpublishVolume(ctx,
				csicall.Unpublish(ids[i], f.first)); status.Code(err) != codes.Canceled {
				return fmt.Errorf("the caller that left got %w", err)
			}
			return nil
		})
		f.expectWrites(2)
	})
}
