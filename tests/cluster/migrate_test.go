//go:build cluster

package cluster_test

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/tests/framework/cluster"
)

// unchanged holds what a migration must leave alone.
type unchanged struct{ Service, Nodes, Pod string }

func readUnchanged(c *cluster.Cluster) unchanged {
	get := func(object, path string) string { return c.Kubectl("get", object, "--output=jsonpath="+path) }
	return unchanged{
		Service: get("service/shop", "{.status.loadBalancer.ingress[*].ip} ") + c.LoadBalancer("shop").ID,
		Nodes:   get("nodes", "{.items[*].spec.providerID} {.items[*].status.addresses}"),
		Pod:     get("pod/shop-0", "{.metadata.uid} {.status.podIP} {.status.containerStatuses[*].containerID}"),
	}
}

// awaitImages waits until the charts' pods run the images of a registry.
func awaitImages(t *testing.T, c *cluster.Cluster, registry string) {
	t.Helper()
	c.AwaitCharts()
	images := c.Kubectl("get", "pods", "--namespace=kube-system", "--output=jsonpath={..spec.containers[*].image}")
	if got := strings.Count(images, registry); got != 4 {
		t.Fatalf("want the controller manager and three drivers from %s, got %s", registry, images)
	}
}

// activatePool does what Zed leaves undone for a load balancer that was created in one request.
func activatePool(t *testing.T, c *cluster.Cluster, service string) {
	t.Helper()
	c.Kubectl("wait", "service", service, "--for=jsonpath={.status.loadBalancer.ingress}", "--timeout=20m")
	client := octavia.New(c.Cloud)
	pools, err := client.Pools(t.Context(), c.LoadBalancer(service).ID)
	c.Check(err)
	c.Check(client.UpdatePool(t.Context(), pools[0].ID, octavia.PoolUpdate{Algorithm: pools[0].Algorithm}))
}

// Each request reads a file on the claim, and half of them cross the routes between the Nodes.
func TestMigrationFromCloudProviderOpenStack(t *testing.T) {
	previous := os.Getenv("MOORLINE_PREVIOUS")
	if previous == "" {
		t.Skip("MOORLINE_PREVIOUS is not set: see tests/previous/README.md")
	}
	const theirs = "registry.k8s.io/provider-os/"
	c := cluster.New(t)
	c.Kubectl("delete", "service", amphora, ovn, "--ignore-not-found", "--timeout=20m")
	t.Cleanup(func() { c.Script("reinstall") })
	c.Script("previous", previous)
	c.Expose("shop", "shop", 80, nil)
	awaitImages(t, c, theirs)
	createStatefulSet(t, c, "mover", oneGiB)
	pod := startOnWorker(t, c, "shop", oneGiB)
	c.Ask(pod, "/write?text=first")
	c.Ask(c.Pod("mover", c.Worker().Name), "/write?text=first")
	activatePool(t, c, "shop")
	target, before := c.Target("shop")+"/read", readUnchanged(c)

	swap := func(t *testing.T, c *cluster.Cluster, registry, page, heading string, settle func(func())) {
		c.LosesNoRequest(func() {
			settle(func() {
				started := time.Now()
				t.Log(c.Follow(page, heading, 0))
				awaitImages(t, c, registry)
				c.AwaitLeader(started)
			})
		}, target)
		text := rand.Text()
		c.Ask(pod, "/write?text="+text)
		expectText(t, c, pod, text)
		if diff := cmp.Diff(before, readUnchanged(c)); diff != "" {
			t.Errorf("(-before +after)\n%s", diff)
		}
	}
	upgraded := c.Run("upgrade", func(t *testing.T, c *cluster.Cluster) {
		const planHasSteps = 2
		t.Log(c.Follow("migrate.md", "Before", planHasSteps))
		// Adoption writes tags.
		swap(t, c, os.Getenv("REGISTRY"), "migrate.md", "With Helm", func(do func()) { c.AwaitWrite("shop", do) })
	})
	if !upgraded {
		return
	}
	c.Run("a volume that they mounted moves", func(t *testing.T, c *cluster.Cluster) {
		expectText(t, c, moveToControl(c, "mover"), "first")
	})
	c.Run("roll back", func(t *testing.T, c *cluster.Cluster) {
		swap(t, c, theirs, "rollback.md", "Back to cloud-provider-openstack", func(do func()) {
			started := time.Now()
			do()
			c.AwaitEvent("shop", "EnsuredLoadBalancer", started)
			c.AwaitQuiet("shop")
		})
	})
}
