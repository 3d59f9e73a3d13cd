package securitygroup

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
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

func holdsRulesOf(group neutron.SecurityGroup, cluster ownership.Cluster) bool {
	return slices.ContainsFunc(group.Rules, func(rule neutron.Rule) bool {
		stamp, stamped := ownership.ParseStamp(rule.Description)
		return stamped && stamp.ClusterID == cluster.ID
	})
}

// longestLag is how long a list may lack a group that we made.
const longestLag = time.Minute

// newGroups remembers by name the groups that were just made. One that a lagging list hides
// would otherwise be made twice, or outlive its Service.
type newGroups struct {
	mu     sync.Mutex
	byName map[string]newGroup
}

type newGroup struct {
	id   string
	made time.Time
}

func (g newGroup) expired() bool { return time.Since(g.made) >= longestLag }

func (n *newGroups) add(name, id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byName == nil {
		n.byName = map[string]newGroup{}
	}
	maps.DeleteFunc(n.byName, func(_ string, group newGroup) bool { return group.expired() })
	n.byName[name] = newGroup{id, time.Now()}
}

func (n *newGroups) forget(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.byName, func(_ string, group newGroup) bool { return group.id == id })
}

// unlisted gives the ID of the new group with that name if the list lacks it, and otherwise "".
func (n *newGroups) unlisted(name string, listed []neutron.SecurityGroup) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	group := n.byName[name]
	if group.expired() ||
		slices.ContainsFunc(listed, func(other neutron.SecurityGroup) bool { return other.ID == group.id }) {
		return ""
	}
	return group.id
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
