//go:build cluster

package cluster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/tests/framework/cluster"
)

// routedSubnet adds a subnet to the Nodes' network and router, until the test ends.
func routedSubnet(t *testing.T, c *cluster.Cluster, networkID, routerID string) string {
	t.Helper()
	call := func(method, path, body string, reply any) {
		request := openstack.Request{Service: openstack.Network, Op: "test", Method: method, Path: path}
		if body != "" {
			request.Body = json.RawMessage(body)
		}
		c.Check(c.Cloud.Do(context.WithoutCancel(t.Context()), request, reply))
	}
	var reply struct{ Subnet struct{ ID string } }
	call(http.MethodPost, "subnets", fmt.Sprintf(
		`{"subnet": {"network_id": %q, "ip_version": 4, "cidr": "10.1.0.0/24", "enable_dhcp": false}}`, networkID),
		&reply)
	t.Cleanup(func() { call(http.MethodDelete, openstack.Path("subnets", reply.Subnet.ID), "", nil) })
	link := fmt.Sprintf(`{"subnet_id": %q}`, reply.Subnet.ID)
	call(http.MethodPut, openstack.Path("routers", routerID, "add_router_interface"), link, nil)
	t.Cleanup(func() {
		call(http.MethodPut, openstack.Path("routers", routerID, "remove_router_interface"), link, nil)
	})
	return reply.Subnet.ID
}

// The load balancer is on a subnet of its own. It reaches the Nodes through the router, or with an address on theirs.
func TestMemberSubnetChangesBothWays(t *testing.T) {
	c := cluster.New(t)
	c.WebPods()
	var seed struct {
		Network string `json:"private_network_id"`
		Subnet  string `json:"private_v4_subnet_id"`
		Router  string `json:"router_id"`
	}
	text, err := os.ReadFile(filepath.Join(c.Dir, "lab", "seed.json"))
	c.Check(errors.Join(err, json.Unmarshal(text, &seed)))
	// When one subnet leaves the router, Zed's OVN provider takes the whole network's load balancers off it.
	t.Cleanup(func() { c.Kubectl("delete", "service", ovn, "--ignore-not-found", "--timeout=20m") })
	own := routedSubnet(t, c, seed.Network, seed.Router)
	c.Expose("routed", "web", 80,
		map[string]string{
			cluster.ProviderKey: amphora, cluster.Prefix + "subnet-id": own, cluster.Prefix + "member-subnet-id": own,
		})
	target := c.Target("routed")
	c.AwaitQuiet("routed")
	moveTo := func(subnet string) {
		c.AwaitWrite("routed", func() { c.Edit("routed", annotate("member-subnet-id", subnet)) })
	}
	c.LosesNoRequest(func() { moveTo(seed.Subnet) }, target)
	// The way back has a gap: Octavia takes the address off the port before it tells the amphora.
	moveTo(own)
	c.LosesNoRequest(func() { time.Sleep(15 * time.Second) }, target)
}
