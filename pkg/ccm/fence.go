package ccm

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	componentconfig "k8s.io/component-base/config"
)

var errLeaseExpired = errors.New("not writing to the cloud: this replica's leader lease has run out")

// leaseFence stops cloud writes once another replica may have become the leader. Leader
// election alone does not: a process that was frozen wakes up still leading, and works on
// until its renewals have failed for a whole deadline.
type leaseFence struct {
	path     string
	name     string
	duration time.Duration
	renewed  atomic.Pointer[time.Time]
}

func newLeaseFence(election componentconfig.LeaderElectionConfiguration) *leaseFence {
	return &leaseFence{
		path:     "/apis/coordination.k8s.io/v1/namespaces/" + election.ResourceNamespace + "/leases",
		name:     election.ResourceName,
		duration: election.LeaseDuration.Duration,
	}
}

func (f *leaseFence) mayWrite() error {
	renewed := f.renewed.Load()
	// The wall clock counts too, because the monotonic one stands still in a suspended machine.
	if renewed == nil || max(time.Since(*renewed), time.Since(renewed.Round(0))) >= f.duration {
		return errLeaseExpired
	}
	return nil
}

// observe wraps the transport to the API server. The framework keeps its elector to itself,
// so its successful writes of the Lease are the only sign of a renewal.
func (f *leaseFence) observe(next http.RoundTripper) http.RoundTripper {
	return renewalObserver{fence: f, next: next}
}

type renewalObserver struct {
	fence *leaseFence
	next  http.RoundTripper
}

func (o renewalObserver) RoundTrip(request *http.Request) (*http.Response, error) {
	f, sent := o.fence, time.Now()
	response, err := o.next.RoundTrip(request)
	renewal := request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, f.path) ||
		request.Method == http.MethodPut && strings.HasSuffix(request.URL.Path, f.path+"/"+f.name)
	if renewal && err == nil && response.StatusCode < http.StatusMultipleChoices {
		f.renewed.Store(&sent)
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport below, to close its connections.
func (o renewalObserver) WrappedRoundTripper() http.RoundTripper { return o.next }
