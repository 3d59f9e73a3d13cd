package nodes

import (
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

func TestNodes(t *testing.T)      { test(t, nodeScenarios()) }
func BenchmarkNodes(b *testing.B) { benchmark(b, nodeScenarios()) }

func nodeScenarios() []scenario {
	return []scenario{
		{"NeutronLists2s", func(c *cluster) { joinWithSlowNeutron(c, 2*time.Second) }},
		{"NeutronLists2.5s", func(c *cluster) { joinWithSlowNeutron(c, 2500*time.Millisecond) }},
		{"NeutronLists5s", func(c *cluster) { joinWithSlowNeutron(c, 5*time.Second) }},
		{"NovaLists2s", func(c *cluster) { leaveWithSlowNova(c, 2*time.Second) }},
		{"NovaLists25s", func(c *cluster) { leaveWithSlowNova(c, 25*time.Second) }},
		{"NovaListsTimeOut", listsTimeOut},
		{"NoCellDown", func(c *cluster) { restartWithHalfIn(c, 30*time.Second, nil) }},
		{"OneCellDown", func(c *cluster) { restartWithHalfIn(c, 30*time.Second, c.cloud.FailCell) }},
		{"OneCellSilent", func(c *cluster) { restartWithHalfIn(c, 5*time.Minute, c.cloud.SilenceCell) }},
		{"AllServersGone", allServersGone},
	}
}

func tainted(key string) func(*v1.Node) bool {
	return func(n *v1.Node) bool {
		return slices.ContainsFunc(n.Spec.Taints, func(taint v1.Taint) bool { return taint.Key == key })
	}
}

func (c *cluster) allJoined() bool {
	return c.count(tainted(cloudproviderapi.TaintExternalCloudProvider)) == 0
}

func (c *cluster) present() int { return c.count(func(*v1.Node) bool { return true }) }

func (c *cluster) deleteServers(servers []fakecloud.Server) {
	for _, server := range servers {
		c.cloud.DeleteServer(server.ID)
	}
}

// failServers deletes half of the servers and stops the rest. It returns whether their Nodes have followed.
func (c *cluster) failServers(servers []fakecloud.Server) (followed func() bool) {
	half := len(servers) / 2
	remaining := c.present() - half
	c.deleteServers(servers[:half])
	for _, server := range servers[half:] {
		c.cloud.EditServer(server.ID, func(s *fakecloud.Server) { s.Status = "SHUTOFF" })
	}
	return func() bool {
		return c.present() == remaining && c.count(tainted(cloudproviderapi.TaintNodeShutdown)) == len(servers)-half
	}
}

// Every 100 Nodes need one list of ports and one of floating IPs. With fewer Nodes each list is
// slower, so that together they take as long.
func joinWithSlowNeutron(c *cluster, listTime time.Duration) {
	c.add(c.size(1000), joining)
	c.cloud.Slow(fakecloud.Match{Path: "^(ports|floatingips)$"}, listTime*time.Duration(c.shrink))
	c.startNodeControllers()
	c.within("1,000 Nodes have joined", 2*20*listTime, c.allJoined)
	c.requestBudget("requests", fakecloud.Match{}, 60)
}

func leaveWithSlowNova(c *cluster, listTime time.Duration) {
	c.add(c.size(920), ready)
	followed := c.failServers(c.add(c.size(80), notReady))
	c.cloud.Slow(fakecloud.Match{Path: "^servers/detail$"}, listTime)
	c.startNodeControllers()
	c.within("80 Nodes are deleted or tainted", 2*listTime+10*time.Second, followed)
}

func listsTimeOut(c *cluster) {
	c.add(c.size(820), ready)
	c.add(c.size(100), joining)
	followed := c.failServers(c.add(c.size(80), notReady))
	c.cloud.SilenceCell(nil)
	c.startNodeControllers()
	c.within("100 Nodes join and 80 are deleted or tainted", 100*time.Second, func() bool {
		return c.allJoined() && followed()
	})

	time.Sleep(time.Minute)
	c.cloud.ResetRequests()
	for range 10 {
		time.Sleep(55 * time.Second)
		c.add(1, joining)
		time.Sleep(5 * time.Second)
		if !c.allJoined() {
			c.t.Fatal("a later Node waited for the list")
		}
	}
	c.requestBudget("requests to Nova in the next ten minutes", fakecloud.Match{Service: fakecloud.Compute},
		20+c.size(4000))
}

// restartWithHalfIn starts the controllers after half of the servers met fault, which may be nil.
func restartWithHalfIn(c *cluster, limit time.Duration, fault func(serverIDs []string) func()) {
	c.add(c.size(400), ready)
	c.deleteServers(c.add(c.size(100), notReady))
	var cell []string
	for _, server := range c.add(c.size(500), notReady) {
		cell = append(cell, server.ID)
	}
	if fault != nil {
		fault(cell)
	}
	c.startNodeControllers()
	c.within("100 dead Nodes are deleted", limit, func() bool { return c.present() <= c.size(900) })

	time.Sleep(5 * time.Minute)
	if c.present() != c.size(900) {
		c.t.Errorf("%d Nodes are left", c.present())
	}
	followed := c.failServers(c.add(c.size(20), notReady))
	c.within("20 more are deleted or tainted", 30*time.Second, followed)
}

func allServersGone(c *cluster) {
	c.deleteServers(c.add(c.size(1000), notReady))
	c.startNodeControllers()
	time.Sleep(3 * time.Minute)
	c.requestBudget("requests in the first three minutes", fakecloud.Match{}, c.size(1500)+200)
	c.cloud.ResetRequests()
	time.Sleep(3 * time.Minute)
	c.requestBudget("requests in the next three", fakecloud.Match{}, 40)
	if c.present() != c.size(1000) {
		c.t.Errorf("%d Nodes are left", c.present())
	}
}
