package securitygroup

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/mark"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// nodeGroups knows the operator's groups that hold rules of ours. The settings name only the
// present one, so former ones are looked for, once in the life of the process.
type nodeGroups struct {
	mu       sync.Mutex
	searched bool
	ids      []string
}

func (n *nodeGroups) list(ctx context.Context, client *neutron.Client, settings Settings) ([]string, error) {
	n.mu.Lock()
	searched := n.searched
	n.mu.Unlock()
	var found []string
	if !searched {
		groups, err := client.ListSecurityGroups(ctx, neutron.SecurityGroupFilter{})
		if err != nil {
			return nil, err
		}
		for _, group := range groups {
			if !strings.HasPrefix(group.Name, groupPrefix) && holdsRulesOf(group, settings.Cluster) {
				found = append(found, group.ID)
			}
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.searched = true
	n.ids = sets.List(sets.New(n.ids...).Insert(found...).Insert(settings.NodeGroupID).Delete(""))
	return n.ids, nil
}

func holdsRulesOf(group neutron.SecurityGroup, cluster mark.Cluster) bool {
	return slices.ContainsFunc(group.Rules, func(rule neutron.Rule) bool {
		stamp, stamped := mark.ParseStamp(rule.Description)
		return stamped && stamp.ClusterID == cluster.ID
	})
}

// portCacheAge is short enough for a Warning about a node's port to follow its mending soon.
const portCacheAge = 90 * time.Second

// portCache spares each Service from reading every node's port. No write is built from it.
type portCache struct {
	mu    sync.Mutex
	ports map[string]cachedPort
}

type cachedPort struct {
	neutron.Port
	read time.Time
}

func (p cachedPort) expired() bool { return time.Since(p.read) >= portCacheAge }

func (c *portCache) get(ids sets.Set[string]) []neutron.Port {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ports []neutron.Port
	for id := range ids {
		if cached, found := c.ports[id]; found && !cached.expired() {
			ports = append(ports, cached.Port)
		}
	}
	return ports
}

func (c *portCache) put(ports []neutron.Port) {
	if len(ports) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ports == nil {
		c.ports = map[string]cachedPort{}
	}
	maps.DeleteFunc(c.ports, func(_ string, cached cachedPort) bool { return cached.expired() })
	for _, port := range ports {
		c.ports[port.ID] = cachedPort{port, time.Now()}
	}
}
