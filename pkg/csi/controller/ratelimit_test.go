package controller

import (
	"fmt"
	"math"
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/moorline/moorline/tests/framework/csicall"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// provisionAll plays external-provisioner: that many workers, and a claim that fails goes back
// into the queue with a growing delay.
func (f *fixture) provisionAll(claims, workers int) {
	free := make(chan struct{}, workers)
	f.inParallel(claims, claims, func(i int) (err error) {
		backoff := wait.Backoff{Duration: time.Second, Factor: 2, Cap: 5 * time.Minute, Steps: math.MaxInt}
		for range 20 {
			free <- struct{}{}
			_, err = try(f, f.CreateVolume, csicall.Create(fmt.Sprint("pvc-", i), csicall.InZones("az1")))
			<-free
			if err == nil {
				break
			}
			time.Sleep(backoff.Step())
		}
		return err
	})
}

func TestVolumesAreMadeNearCindersRateLimit(t *testing.T) {
	const volumes = 500
	passed := fakecloud.Match{
		Service: fakecloud.BlockStorage,
		When:    func(r fakecloud.Request) bool { return r.Status != http.StatusTooManyRequests },
	}
	for _, limit := range []fakecloud.RateLimit{{Requests: 10, Per: time.Second}, {Requests: 100, Per: time.Minute}} {
		for _, workers := range []int{100, volumes} {
			t.Run(fmt.Sprintf("%d in %s, %d workers", limit.Requests, limit.Per, workers), func(t *testing.T) {
				run(t, fakecloud.Options{Latency: 50 * time.Millisecond}, func(f *fixture) {
					limit.Service, limit.RetryAfter = fakecloud.BlockStorage, 15*time.Second
					f.cloud.LimitRate(limit)
					started := time.Now()
					f.provisionAll(volumes, workers)
					took, sent := time.Since(started), f.cloud.Count(limit.Match)
					f.expectCounts(volumes, 0, 0)
					// A volume needs a create and at most one look-up; some share theirs.
					needed := min(2*volumes, f.cloud.Count(passed))
					floor := time.Duration(needed) * limit.Per / time.Duration(limit.Requests)
					f.t.Logf("%s, %.2f times the floor; %d requests", took, took.Seconds()/floor.Seconds(), sent)
					if took > floor*3/2 || sent > needed*3/2 {
						f.t.Errorf("the floor is %s and %d requests", floor, needed)
					}
				})
			})
		}
	}
}
