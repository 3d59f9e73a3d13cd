package servercache_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/fakecloud"
)

type fixture struct {
	*servercache.Cache
	t       *testing.T
	cloud   *fakecloud.Cloud
	servers []fakecloud.Server
	nodes   []*v1.Node
	// cloudAhead is how far the dates in the cloud's replies are ahead of our clock.
	cloudAhead time.Duration
}

func scenario(t *testing.T, size int, play func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, cloud: fakecloud.New(fakecloud.Options{PageSize: 100, Latency: 20 * time.Millisecond})}
		for i := range size {
			f.add(fakecloud.ServerSpec{Name: fmt.Sprint("node-", i)})
		}
		time.Sleep(time.Hour)
		client, err := openstack.NewClient(f.cloud.Config(), openstack.Options{Transport: f})
		if err != nil {
			t.Fatal(err)
		}
		f.Cache = servercache.New(client, servercache.Options{})
		play(t, f)
	})
}

func (f *fixture) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := f.cloud.RoundTrip(request)
	if err == nil {
		reply.Header.Set("Date", time.Now().Add(f.cloudAhead).UTC().Format(http.TimeFormat))
	}
	return reply, err
}

func (f *fixture) add(spec fakecloud.ServerSpec) *v1.Node {
	server := f.cloud.AddServer(spec)
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name}, Spec: v1.NodeSpec{ProviderID: "openstack:///" + server.ID},
	}
	f.servers, f.nodes = append(f.servers, server), append(f.nodes, node)
	return node
}

func (f *fixture) status(node *v1.Node) string {
	f.t.Helper()
	match, err := f.Find(f.t.Context(), node, time.Minute)
	if err != nil {
		f.t.Error(err)
	}
	return match.Status
}

// stop shuts down the first server, and stamps the change as having happened some time ago.
func (f *fixture) stop(ago time.Duration) {
	f.cloud.Edit(func(s *fakecloud.State) {
		server := s.Servers.Get(f.servers[0].ID)
		server.Status, server.Updated = "SHUTOFF", time.Now().Add(-ago).UTC().Format(time.RFC3339)
	})
}

func (f *fixture) wantRequests(service fakecloud.Service, want int) {
	f.t.Helper()
	if got := f.cloud.Count(fakecloud.Match{Service: service, Path: "."}); got != want {
		f.t.Errorf("%d requests to %s, want %d: %.100q", got, service, want, f.cloud.Requests())
	}
}

func TestAfterOneSharedListOnlyChangesAreRead(t *testing.T) {
	scenario(t, 450, func(t *testing.T, f *fixture) {
		var callers sync.WaitGroup
		for _, node := range f.nodes[:50] {
			callers.Go(func() { f.status(node) })
		}
		callers.Wait()
		f.wantRequests(fakecloud.Compute, 5)

		f.cloud.ResetRequests()
		for range 40 {
			time.Sleep(time.Minute)
			f.status(f.nodes[0])
		}
		f.wantRequests(fakecloud.Compute, 40)

		f.cloud.DeleteServer(f.servers[1].ID)
		time.Sleep(time.Minute)
		if _, err := f.Find(t.Context(), f.nodes[1], time.Minute); !errors.Is(err, servercache.ErrNoServer) {
			t.Errorf("a deleted server: %v", err)
		}
	})
}

func TestChangesAreAskedForInTheCloudsTime(t *testing.T) {
	scenario(t, 1, func(t *testing.T, f *fixture) {
		f.cloudAhead = -30 * time.Minute
		f.status(f.nodes[0])
		f.stop(30 * time.Minute)
		time.Sleep(time.Minute)
		if got := f.status(f.nodes[0]); got != "SHUTOFF" {
			t.Errorf("status %s", got)
		}
	})
}

func TestAChangeWithALateStampIsSeenInTheEnd(t *testing.T) {
	scenario(t, 1, func(t *testing.T, f *fixture) {
		f.status(f.nodes[0])
		f.stop(2 * time.Minute)
		for range 16 {
			time.Sleep(time.Minute)
			f.status(f.nodes[0])
		}
		if got := f.status(f.nodes[0]); got != "SHUTOFF" {
			t.Errorf("status %s", got)
		}
	})
}

func TestAnOutageLosesNoChangeAndIsNotMultipliedByTheNodes(t *testing.T) {
	scenario(t, 50, func(t *testing.T, f *fixture) {
		f.status(f.nodes[0])
		f.stop(0)
		time.Sleep(time.Minute)
		f.cloud.ResetRequests()
		f.cloud.Inject(fakecloud.Fault{
			Match: fakecloud.Match{Service: fakecloud.Compute}, Status: http.StatusForbidden,
		})
		for _, node := range f.nodes {
			if _, err := f.Find(t.Context(), node, time.Minute); openstack.KindOf(err) != openstack.Forbidden {
				t.Fatalf("during the outage: %v", err)
			}
		}
		f.wantRequests(fakecloud.Compute, 1)
		f.cloud.ClearFaults()
		time.Sleep(time.Minute)
		if got := f.status(f.nodes[0]); got != "SHUTOFF" {
			t.Errorf("status %s", got)
		}
	})
}

func TestAServerOfAnotherProjectStaysCurrentForAnAdministrator(t *testing.T) {
	scenario(t, 0, func(t *testing.T, f *fixture) {
		project, _ := f.cloud.AddProject("other")
		f.cloud.SetAdmin(true)
		node := f.add(fakecloud.ServerSpec{Name: "theirs", ProjectID: project, NetworkIDs: []string{}})
		f.status(node)
		f.stop(0)
		time.Sleep(time.Minute)
		if got := f.status(node); got != "SHUTOFF" {
			t.Errorf("status %s", got)
		}
	})
}

func TestNodePorts(t *testing.T) {
	scenario(t, 150, func(t *testing.T, f *fixture) {
		f.cloud.Configure(func(o *fakecloud.Options) { o.PageSize = 0 })
		subport := f.cloud.AddSubPort(f.servers[0].PortIDs[0], fakecloud.PrivateNetworkID)
		f.nodes[1].Spec.ProviderID = "openstack://Two/" + f.servers[1].ID
		f.nodes[2].Spec.ProviderID = "aws:///a/i-1"
		ports, err := f.NodePorts(t.Context(), f.nodes, time.Minute)
		if err != nil || len(ports) != 148 || len(ports["node-0"]) != 2 || ports["node-0"][1].ID != subport.ID {
			t.Fatalf("ports of %d Nodes, %v; the first has %v", len(ports), err, ports["node-0"])
		}

		written, outdated := ports["node-0"][1], ports["node-0"][1]
		written.Revision, written.Name = written.Revision+1, "written"
		f.Remember(written)
		f.Remember(outdated)
		again, err := f.NodePorts(t.Context(), f.nodes, time.Minute)
		if err != nil || again["node-0"][1].Name != "written" || ports["node-0"][1].Name == "written" {
			t.Errorf("after Remember: %v, %v; the earlier answer is now %v", again["node-0"], err, ports["node-0"])
		}
		f.wantRequests(fakecloud.Network, 3)
		f.wantRequests(fakecloud.Compute, 0)
	})
}
