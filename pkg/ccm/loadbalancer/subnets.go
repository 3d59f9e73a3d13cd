package loadbalancer

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// A subnet's network and range never change. Which subnets a network has does, but seldom.
const (
	subnetAge  = 24 * time.Hour
	networkAge = time.Minute
)

type subnetCache struct {
	neutron *neutron.Client
	flights singleflight.Group

	mutex   sync.Mutex
	entries map[string]subnetEntry
}

type subnetEntry struct {
	subnets []neutron.Subnet
	expires time.Time
}

func (c *subnetCache) get(ctx context.Context, id string) (neutron.Subnet, error) {
	subnets, err := c.lookUp("subnet "+id, subnetAge, func() ([]neutron.Subnet, error) {
		subnet, err := c.neutron.GetSubnet(ctx, id)
		return []neutron.Subnet{subnet}, err
	})
	if err != nil {
		return neutron.Subnet{}, err
	}
	return subnets[0], nil
}

// ofNetwork returns the subnets that the project may see, in Neutron's order.
func (c *subnetCache) ofNetwork(ctx context.Context, id string) ([]neutron.Subnet, error) {
	return c.lookUp("the subnets of network "+id, networkAge, func() ([]neutron.Subnet, error) {
		return c.neutron.ListSubnets(ctx, neutron.SubnetFilter{NetworkID: id})
	})
}

func (c *subnetCache) lookUp(
	key string, age time.Duration, read func() ([]neutron.Subnet, error),
) ([]neutron.Subnet, error) {
	if subnets, ok := c.fresh(key); ok {
		return subnets, nil
	}
	shared, err, _ := c.flights.Do(key, func() (any, error) {
		subnets, err := read()
		if err == nil {
			c.mutex.Lock()
			defer c.mutex.Unlock()
			c.entries[key] = subnetEntry{subnets, time.Now().Add(age)}
		}
		return subnets, err
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", key, err)
	}
	subnets, _ := shared.([]neutron.Subnet)
	return subnets, nil
}

func (c *subnetCache) fresh(key string) ([]neutron.Subnet, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.entries == nil {
		c.entries = map[string]subnetEntry{}
	}
	entry := c.entries[key]
	return entry.subnets, time.Now().Before(entry.expires)
}
