package cluster

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// quietPeriod is how long a load balancer must go unwritten before an edit counts as finished.
const quietPeriod = 10 * time.Second

// LoadBalancer is what the tests read of one.
type LoadBalancer struct {
	ID        string `json:"id"`
	Provider  string `json:"provider"`
	Status    string `json:"provisioning_status"`
	UpdatedAt string `json:"updated_at"`
}

// LoadBalancer reads that of a Service.
func (c *Cluster) LoadBalancer(service string) LoadBalancer {
	c.t.Helper()
	id := c.service(service).Annotations[Prefix+"load-balancer-id"]
	var reply struct{ LoadBalancer LoadBalancer }
	c.Check(c.Cloud.Do(c.ctx(), openstack.Request{
		Service: openstack.LoadBalancer, Op: "loadbalancer_get", Path: openstack.Path("lbaas/loadbalancers", id),
	}, &reply))
	return reply.LoadBalancer
}

// AwaitWrite runs change, and waits until the Service's load balancer has been written and is quiet again.
func (c *Cluster) AwaitWrite(service string, change func()) {
	c.t.Helper()
	before := c.LoadBalancer(service)
	change()
	c.Eventually("a write to the load balancer of "+service, func() error {
		if c.LoadBalancer(service) == before {
			return errors.New("there was none")
		}
		return nil
	})
	c.AwaitQuiet(service)
}

// AwaitQuiet waits until the Service's load balancer is ACTIVE and is no longer written.
func (c *Cluster) AwaitQuiet(service string) {
	c.t.Helper()
	var last LoadBalancer
	var since time.Time
	c.Eventually("the load balancer of "+service+" to settle", func() error {
		if now := c.LoadBalancer(service); now != last {
			last, since = now, time.Now()
		}
		if last.Status != "ACTIVE" || time.Since(since) < quietPeriod {
			return fmt.Errorf("it is %+v", last)
		}
		// On a busy machine, the pause between two writes can outlast the quiet period.
		log, subject := c.controllerLog("--since=5m"), ` service="default/`+service+`"`
		if strings.LastIndex(log, `"Changed the cloud"`+subject) >
			strings.LastIndex(log, `"The cloud matches the Service"`+subject) {
			since = time.Now()
			return errors.New("the controller has not finished")
		}
		return nil
	})
}

// Weights returns the weight of each address in the pools of a Service's load balancer.
func (c *Cluster) Weights(service string) map[string]int {
	c.t.Helper()
	client := octavia.New(c.Cloud)
	pools, err := client.Pools(c.ctx(), c.LoadBalancer(service).ID)
	c.Check(err)
	weights := map[string]int{}
	for _, pool := range pools {
		members, err := client.Members(c.ctx(), pool.ID)
		c.Check(err)
		for _, member := range members {
			weights[member.Address.String()] = member.Weight
		}
	}
	return weights
}

// AwaitWeights waits until a Service's load balancer has exactly these members, and is ACTIVE.
func (c *Cluster) AwaitWeights(service string, want map[string]int) {
	c.t.Helper()
	c.Eventually(fmt.Sprint("the members of ", service, " to be ", want), func() error {
		got := c.Weights(service)
		if status := c.LoadBalancer(service).Status; !maps.Equal(got, want) || status != "ACTIVE" {
			return fmt.Errorf("it is %s with %v", status, got)
		}
		return nil
	})
}
