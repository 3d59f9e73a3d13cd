package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

// serveAll creates Services all at once, and returns the fake time and the requests to Octavia
// until the last has its address.
func serveAll(t *testing.T, services int, limits ...fakecloud.RateLimit) (took time.Duration, requests int) {
	options := fakecloud.Options{
		Latency: latency,
		Delays:  fakecloud.Delays{LoadBalancerBuild: 10 * time.Second, LoadBalancerChange: time.Second},
	}
	lbtest.Run(t, options, "", func(t *testing.T, c *lbtest.Cluster) {
		for _, limit := range limits {
			c.Cloud.LimitRate(limit)
		}
		started := time.Now()
		for i := range services {
			c.Create(c.NewService(fmt.Sprint("web-", i), 80))
		}
		served := 0
		c.Within(2*time.Hour, "every Service has an address", func() bool {
			for served < services && len(c.Service(fmt.Sprint("web-", served)).Status.LoadBalancer.Ingress) > 0 {
				served++
			}
			return served == services
		})
		took, requests = time.Since(started), c.Cloud.Count(fakecloud.Match{Service: fakecloud.LoadBalancing})
		if made := c.Cloud.Snapshot().LoadBalancers.Len(); made != services {
			t.Errorf("%d load balancers for %d Services", made, services)
		}
	})
	return took, requests
}

// The floor is the time that the limit needs for the requests that the same work makes without it.
func TestServicesAreServedNearOctaviasRateLimit(t *testing.T) {
	const services = 200
	unlimited, needed := serveAll(t, services)
	t.Logf("with no limit: %s and %d requests", unlimited, needed)
	for _, limit := range []fakecloud.RateLimit{{Requests: 10, Per: time.Second}, {Requests: 100, Per: time.Minute}} {
		limit.Service, limit.RetryAfter = fakecloud.LoadBalancing, 15*time.Second
		took, sent := serveAll(t, services, limit)
		floor := max(unlimited, time.Duration(needed)*limit.Per/time.Duration(limit.Requests))
		t.Logf("%d in %s: %s, %.2f times the floor; %d requests",
			limit.Requests, limit.Per, took, took.Seconds()/floor.Seconds(), sent)
		if took > floor*3/2 || sent > needed*3/2 {
			t.Errorf("the floor is %s and %d requests", floor, needed)
		}
	}
}
