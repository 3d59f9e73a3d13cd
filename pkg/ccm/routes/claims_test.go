package routes_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// handOver deletes node-0, whose server lives on, and gives its range to a new Node. It returns the route
// that the new Node needs.
func (f *fixture) handOver() fakecloud.Route {
	f.deleteNode(0)
	f.join(1)
	heir := len(f.servers) - 1
	f.editNode(heir, func(n *v1.Node) { n.Spec.PodCIDRs = []string{podRange(0)} })
	return fakecloud.Route{Destination: podRange(0), NextHop: f.servers[heir].Address()}
}

func (f *fixture) wantHandedOver(route fakecloud.Route) {
	f.t.Helper()
	f.wantRoutes(route)
	f.wantPairs(f.port(0))
	f.wantTags(f.port(0), 0)
	f.wantPairs(f.port(1), podRange(0))
}

// crashAfter ends the next run once it has made that many writes. It reports whether there were so many.
func (f *fixture) crashAfter(writes int) bool {
	defer f.cloud.OnWrite(func(fakecloud.Request) {
		if len(f.cloud.Writes()) >= writes {
			f.interrupt()
		}
	})()
	f.run(period / 2)
	f.restart()
	return len(f.cloud.Writes()) >= writes
}

func TestTheTagIsAStoredFormat(t *testing.T) {
	scenario(t, func(t *testing.T, f *fixture) {
		f.join(1)
		f.editNode(0, func(n *v1.Node) {
			n.Spec.PodCIDRs = append(n.Spec.PodCIDRs, "fd00:244:0:1::/64", "fd00:244:0:1111:2222:3333:4444:0/112")
		})
		f.run(period)
		want := []string{
			"moorline.io:route=ae0bec9e9d33:10.244.0.0_24",
			"moorline.io:route=ae0bec9e9d33:fd00:244:0:1111:-1d7af2260fb3",
			"moorline.io:route=ae0bec9e9d33:fd00:244:0:1::_64",
		}
		if got := slices.Sorted(slices.Values(f.tags(f.port(0)))); !slices.Equal(got, want) {
			t.Errorf("tags %q, want %q", got, want)
		}
	})
}

func TestARangeIsHandedOverWhileTheControllerIsDown(t *testing.T) {
	// The first process dies after the tag, the route or the pair.
	for writes := 1; writes <= 3; writes++ {
		scenario(t, func(t *testing.T, f *fixture) {
			f.join(1)
			if !f.crashAfter(writes) {
				t.Fatalf("there was no write %d", writes)
			}
			route := f.handOver()
			f.run(period)
			f.wantHandedOver(route)
			f.wantEvents("", 0)
		})
	}
}

func TestAHandOverSurvivesACrashAfterAnyWrite(t *testing.T) {
	for writes := 1; writes <= 5; writes++ {
		scenario(t, func(t *testing.T, f *fixture) {
			f.join(1)
			f.run(period)
			route := f.handOver()
			if !f.crashAfter(writes) {
				t.Fatalf("there was no write %d", writes)
			}
			f.run(period)
			f.wantHandedOver(route)
		})
	}
}

// Stored format 1 and cloud-provider-openstack leave a route and an address pair, and no tag.
func TestInheritedRoutesAreClaimedAndNotRewritten(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.setRoutes(f.routeTo(0))
		f.setPairs(f.port(0), `[{"ip_address":"10.244.0.0/24"}]`)
		f.run(time.Minute)
		f.wantWrites("", 1)
		f.wantTags(f.port(0), 1)

		route := f.handOver()
		f.restart()
		f.run(period)
		f.wantHandedOver(route)
	})
}

func TestAnotherClustersClaimsAreLeftAlone(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.run(period)
		f.handOver()
		f.clusterID = "theirs"
		f.restart()
		f.run(time.Minute)
		f.wantWrites("", 0)
		f.wantEvents("RouteOverlap", 1)
	})
}

func TestAClaimCoversOnlyItsOwnRange(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.run(period)
		theirs := fakecloud.Route{Destination: podRange(77), NextHop: f.servers[0].Address()}
		f.deleteNode(0)
		f.setRoutes(theirs) // This also removes ours, so nothing leads back to its pair but the tag.
		f.setPairs(f.port(0), `[{"ip_address":"10.244.0.0/24"},{"ip_address":"10.244.77.0/24"}]`)
		f.must(f.cloud.Do(fakecloud.Network, http.MethodPut, "ports/"+f.port(0)+"/tags/theirs", nil, nil))
		f.restart()
		f.run(period)
		f.wantRoutes(theirs)
		f.wantPairs(f.port(0), podRange(77))
		f.wantTags(f.port(0), 1)
	})
}

func TestRoutesWorkWhereTagsAreRefused(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.cloud.Inject(fakecloud.Fault{Match: fakecloud.Match{Path: "/tags/"}, Status: http.StatusForbidden})
		f.join(1)
		f.run(10 * time.Minute)
		f.wantWrites("/tags/", 5)
		route := f.handOver()
		f.run(period)
		f.wantHandedOver(route)
	})
}

func TestARangeLeavesItsOldServerBeforeTheNewNodeHasAnAddress(t *testing.T) {
	scenario(t, func(_ *testing.T, f *fixture) {
		f.join(1)
		f.run(period)
		f.handOver()
		f.editNode(1, func(n *v1.Node) { n.Status.Addresses = nil })
		f.run(period)
		f.wantRoutes()
		f.wantPairs(f.port(0))
	})
}
