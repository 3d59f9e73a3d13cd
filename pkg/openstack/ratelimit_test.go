package openstack_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func read(op string) openstack.Request {
	return openstack.Request{Service: openstack.Volume, Op: op, Path: "types"}
}

func write() openstack.Request {
	return openstack.Request{Service: openstack.Volume, Op: "create", Method: http.MethodPost, Path: "volumes",
		Body: openstack.Wrap("volume", openstack.Wrap("size", 1))}
}

func limitedCloud(t *testing.T, limit fakecloud.RateLimit) (*fakecloud.Cloud, *openstack.Client, func()) {
	cloud := fakecloud.New(fakecloud.Options{Latency: 50 * time.Millisecond})
	limit.Service = fakecloud.BlockStorage
	return cloud, newClient(t, cloud, cloud.Config()), cloud.LimitRate(limit)
}

// work has that many callers at once each read and then write, until all jobs are done.
func work(t *testing.T, client *openstack.Client, callers, jobs int) time.Duration {
	started := time.Now()
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for range jobs / callers {
				for _, request := range []openstack.Request{read("list"), write()} {
					if err := client.Do(t.Context(), request, nil); err != nil {
						t.Error(err)
						return
					}
				}
			}
		})
	}
	all.Wait()
	return time.Since(started)
}

func TestThroughputStaysNearTheCloudsLimit(t *testing.T) {
	const jobs = 500
	for _, limit := range []fakecloud.RateLimit{
		{Requests: 10, Per: time.Second, RetryAfter: 15 * time.Second},
		{Requests: 10, Per: time.Second},
		{Requests: 10, Per: time.Second, Burst: 1, RetryAfter: 15 * time.Second},
		{Requests: 10, Per: time.Second, Burst: 20, RetryAfter: 15 * time.Second},
		{Requests: 2, Per: time.Second, RetryAfter: time.Second},
		{Requests: 100, Per: time.Minute, RetryAfter: 15 * time.Second},
		{Requests: 100, Per: time.Minute, RetryAfter: time.Minute},
		{Requests: 100, Per: time.Minute},
		{Requests: 100, Per: time.Minute, Burst: 100, RetryAfter: 15 * time.Second},
	} {
		for _, callers := range []int{10, 500} {
			name := fmt.Sprintf("%d in %s, burst %d, Retry-After %s, %d callers",
				limit.Requests, limit.Per, limit.Burst, limit.RetryAfter, callers)
			scenario := func(t *testing.T) {
				cloud, client, _ := limitedCloud(t, limit)
				took := work(t, client, callers, jobs)
				floor := 2 * jobs * limit.Per / time.Duration(limit.Requests)
				sent := cloud.Count(fakecloud.Match{Service: fakecloud.BlockStorage})
				t.Logf("%.2f times the floor, %d requests", took.Seconds()/floor.Seconds(), sent)
				// The first burst of 100 leaves before any limit is known.
				if took > floor*3/2 || sent > 100+2*jobs*6/5 {
					t.Errorf("took %s and %d requests; the floor is %s and %d", took, sent, floor, 2*jobs)
				}
			}
			t.Run(name, func(t *testing.T) { synctest.Test(t, scenario) })
		}
	}
}

func TestRateRecoversAndOtherServicesAreNotSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client, lift := limitedCloud(t,
			fakecloud.RateLimit{Requests: 1, Per: time.Second, RetryAfter: 15 * time.Second})
		var backlog sync.WaitGroup
		backlog.Go(func() { work(t, client, 50, 50) })
		time.Sleep(time.Minute)
		started := time.Now()
		for range 20 {
			if err := listNetworks(t, client); err != nil {
				t.Error(err)
			}
		}
		if took := time.Since(started); took > time.Second {
			t.Errorf("Neutron waited for Cinder's limit: %s", took)
		}
		backlog.Wait()
		lift()
		time.Sleep(10 * time.Minute)
		if took := work(t, client, 50, 50); took > time.Second {
			t.Errorf("the limit is gone, and a burst took %s", took)
		}
	})
}

func TestALimitOnWritesDoesNotSlowReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client, _ := limitedCloud(t, fakecloud.RateLimit{
			Match: fakecloud.Match{Writes: true}, Requests: 10, Per: time.Minute, RetryAfter: 15 * time.Second,
		})
		var backlog sync.WaitGroup
		defer backlog.Wait()
		backlog.Go(func() { work(t, client, 100, 100) })
		time.Sleep(5 * time.Minute)
		started := time.Now()
		if err := client.Do(t.Context(), read("get"), nil); err != nil || time.Since(started) > 50*time.Millisecond {
			t.Errorf("took %s: %v", time.Since(started), err)
		}
	})
}

func TestWaitersGoByPriorityAndInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fakecloud.New(fakecloud.Options{})
		login := cloud.Config()
		login.RateLimit, login.RateBurst = 1, 1
		client := newClient(t, cloud, login)
		done := make(chan string, 30)
		send := func(name string, priority openstack.Priority, request openstack.Request) {
			go func() {
				if err := client.Do(openstack.WithPriority(t.Context(), priority), request, nil); err != nil {
					t.Error(err)
				}
				done <- name
			}()
			time.Sleep(time.Millisecond)
		}
		for i := range 5 {
			send(fmt.Sprint("new", i), openstack.NewWork, read("list"))
		}
		for i := range 2 {
			send(fmt.Sprint("poll", i), openstack.Polling, read("list"))
		}
		for i := range 9 {
			send(fmt.Sprint("write", i), openstack.NewWork, write())
		}
		want := strings.Fields("new0 write0 write1 write2 write3 new1 write4 write5 write6 write7 poll0 write8 " +
			"new2 new3 new4 poll1")
		var got []string
		for range want {
			got = append(got, <-done)
		}
		if !slices.Equal(got, want) {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestAWriteThatNeverLeftIsThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fakecloud.New(fakecloud.Options{})
		login := cloud.Config()
		login.RateLimit, login.RateBurst = 1, 1
		client := newClient(t, cloud, login)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		if err := client.Do(ctx, read("list"), nil); err != nil {
			t.Fatal(err)
		}
		err := client.Do(ctx, write(), nil)
		time.Sleep(time.Minute)
		if openstack.KindOf(err) != openstack.Throttled || len(cloud.Writes()) > 0 {
			t.Errorf("got %v after %v", err, cloud.Writes())
		}
	})
}
