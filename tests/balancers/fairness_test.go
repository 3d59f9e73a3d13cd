package balancers

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const slowWrite = 3 * time.Second

func slowOctavia() fakecloud.Options {
	return fakecloud.Options{
		Latency: 20 * time.Millisecond,
		Delays:  fakecloud.Delays{LoadBalancerBuild: time.Minute, LoadBalancerChange: slowWrite},
	}
}

func ports(count int32) (numbers []int32) {
	for i := range count {
		numbers = append(numbers, 1000+i)
	}
	return numbers
}

func TestPoolsKeepUpWhileNodesAreReplaced(t *testing.T) {
	for _, load := range []struct {
		ports    int32
		interval time.Duration
	}{{10, time.Minute}, {50, 2 * time.Minute}} {
		t.Run(fmt.Sprint(load.ports, " ports"), func(t *testing.T) {
			lbtest.Run(t, slowOctavia(), "", func(t *testing.T, c *lbtest.Cluster) {
				c.OpenNodePorts(everyone)
				const nodes = 6
				for i := 3; i <= nodes; i++ {
					c.AddNode(fmt.Sprint("node-", i))
				}
				c.Create(c.NewService("web", ports(load.ports)...))
				c.Wait(20 * time.Minute)
				for round := 1; round <= 2*nodes; round++ {
					c.AddNode(fmt.Sprint("node-", nodes+round))
					c.RemoveNode(fmt.Sprint("node-", round))
					c.Wait(load.interval)
					// One turn over all pools fits in three intervals.
					due := fmt.Sprint("node-", nodes+round-2)
					for _, port := range ports(load.ports) {
						if reached := c.Reached(lbtest.Client(), c.Address("web"),
							port); !slices.Contains(reached, due) {
							t.Fatalf("after %d replacements, port %d reaches only %v", round, port, reached)
						}
					}
				}
			})
		})
	}
}

func TestNewServiceIsPublishedWhileNodesChange(t *testing.T) {
	for _, settings := range []string{"", ovn} {
		lbtest.Run(t, slowOctavia(), settings, func(t *testing.T, c *lbtest.Cluster) {
			c.OpenNodePorts(everyone)
			c.Create(c.NewService("web", ports(20)...))
			for minute := range 10 {
				c.AddNode(fmt.Sprint("joining-", minute))
				c.Wait(time.Minute)
			}
			for _, port := range ports(20) {
				if len(c.Reached(lbtest.Client(), c.Address("web"), port)) == 0 {
					t.Fatalf("with %q, port %d of the address %q does not serve", settings, port, c.Address("web"))
				}
			}
		})
	}
}

func TestPortWritesHoldUpNoOtherService(t *testing.T) {
	for _, reload := range []bool{false, true} {
		options := fakecloud.Options{Latency: 20 * time.Millisecond}
		lbtest.Run(t, options, serviceGroups, func(_ *testing.T, c *lbtest.Cluster) {
			web := c.NewService("web", 80)
			web.Annotations[selector] = v1.LabelHostname + "=node-1"
			address := c.Serve(web)
			c.Stop()
			for i := range 1000 {
				c.AddNode(fmt.Sprint("worker-", i))
			}
			c.Start()
			c.Wait(time.Minute)
			for i := range c.Policy.Workers {
				c.Create(c.NewService(fmt.Sprint("large-", i), 80))
			}
			c.Wait(2 * time.Second)
			if reload {
				c.Configure(serviceGroups + "monitor-delay=7s")
			}
			c.Edit("web", restrict)
			c.Within(8*time.Second, "the stranger is shut out", func() bool {
				return len(c.Reached(lbtest.Stranger(), address, 80)) == 0
			})
		})
	}
}

func TestNodeReplacedDuringARestartIsNoDrift(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(_ *testing.T, c *lbtest.Cluster) {
		const services = 12
		c.OpenNodePorts(everyone)
		for i := range services {
			c.Create(c.NewService(fmt.Sprint("web-", i), 80))
		}
		c.Settle()
		c.Stop()
		c.RemoveNode("node-2")
		c.AddNode("node-3")
		c.Start()
		c.Wait(30 * time.Second)
		for i := range services {
			c.ExpectReached(lbtest.Client(), c.Address(fmt.Sprint("web-", i)), 80, "node-1", "node-3")
		}
	})
}

func TestRetryFollowsAReloadAtOnce(t *testing.T) {
	lbtest.Run(t, fakecloud.Options{}, "", func(_ *testing.T, c *lbtest.Cluster) {
		c.Cloud.SetPassword("rotated")
		c.Cloud.RevokeTokens()
		c.Create(c.NewService("web", 80))
		c.Wait(21 * time.Minute)
		c.Configure("[Global]\npassword=rotated")
		c.Within(15*time.Second, "it has an address", func() bool { return c.Address("web") != "" })
	})
}

func TestRetryFollowsAFreedAddressAtOnce(t *testing.T) {
	for name, free := range map[string]func(*lbtest.Cluster){
		"deleted": func(c *lbtest.Cluster) { c.Delete("first") },
		"turned internal": func(c *lbtest.Cluster) {
			c.Edit("first", func(s *v1.Service) { s.Spec.LoadBalancerIP, s.Annotations[lbtest.Internal] = "", "true" })
		},
		"turned internal, with a bad value": func(c *lbtest.Cluster) {
			c.Edit("first", func(s *v1.Service) {
				s.Spec.LoadBalancerIP, s.Annotations[lbtest.Internal] = "", "true"
				s.Annotations[lbtest.Prefix+"timeout-client-data"] = "abc"
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			lbtest.Run(t, fakecloud.Options{}, "", func(_ *testing.T, c *lbtest.Cluster) {
				address := c.Cloud.AddFloatingIP("reserved", "").Address
				first, second := c.NewService("first", 80), c.NewService("second", 80)
				first.Spec.LoadBalancerIP, second.Spec.LoadBalancerIP = address, address
				c.Serve(first)
				c.Create(second)
				c.Wait(21 * time.Minute)
				c.ExpectWarning("second", address)
				free(c)
				c.Within(20*time.Second, "it has the address", func() bool { return c.Address("second") == address })
			})
		})
	}
}
