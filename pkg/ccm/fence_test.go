package ccm

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	componentconfig "k8s.io/component-base/config"
)

// slowServer answers every request with one status, after a delay.
type slowServer struct {
	status int
	delay  time.Duration
}

func (s slowServer) RoundTrip(*http.Request) (*http.Response, error) {
	time.Sleep(s.delay)
	return &http.Response{StatusCode: s.status, Body: http.NoBody}, nil
}

func TestWritesNeedAFreshLease(t *testing.T) {
	const leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	tests := []struct {
		name, method, path string
		server             slowServer
		later              time.Duration
		mayWrite           bool
	}{
		{"created", http.MethodPost, leases, slowServer{status: 201}, 0, true},
		{"renewed", http.MethodPut, leases + "/ccm", slowServer{status: 200}, 14 * time.Second, true},
		{"renewed behind a path prefix", http.MethodPut, "/cluster/a" + leases +
			"/ccm", slowServer{status: 200}, 0, true},
		{"run out", http.MethodPut, leases + "/ccm", slowServer{status: 200}, 15 * time.Second, false},
		{"reply came late", http.MethodPut, leases + "/ccm", slowServer{200, 15 * time.Second}, 0, false},
		{"lost to another replica", http.MethodPut, leases + "/ccm", slowServer{status: 409}, 0, false},
		{"only read", http.MethodGet, leases + "/ccm", slowServer{status: 200}, 0, false},
		{"another lease", http.MethodPut, leases + "/other", slowServer{status: 200}, 0, false},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fence := newLeaseFence(componentconfig.LeaderElectionConfiguration{
					ResourceNamespace: "kube-system", ResourceName: "ccm",
					LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
				})
				response, err := fence.observe(test.server).RoundTrip(httptest.NewRequestWithContext(t.Context(),
					test.method, test.path, nil))
				if err != nil {
					t.Fatal(err)
				}
				defer response.Body.Close()
				time.Sleep(test.later)
				if err := fence.mayWrite(); (err == nil) != test.mayWrite {
					t.Errorf("mayWrite() = %v, want allowed: %v", err, test.mayWrite)
				}
			})
		})
	}
}
