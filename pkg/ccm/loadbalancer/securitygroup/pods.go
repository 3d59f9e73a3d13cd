package securitygroup

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/ownership"
)

// purpose is that of the rules on the Nodes.
func (p *planner) purpose() string {
	if p.ToPods {
		return model.PodRule
	}
	return model.NodeRule
}

func isPodRule(rule neutron.Rule) bool { return strings.HasPrefix(rule.Description, model.PodRule) }

// ownsPodRule judges a rule for a target port in a node group. Neutron refuses a duplicate, so all
// Services with that port rely on one rule. It is nobody's to delete while another needs it, and
// anybody's once its maker is gone.
func (p *planner) ownsPodRule(rule neutron.Rule) bool {
	stamp, stamped := ownership.ParseStamp(rule.Description)
	existing, _ := openingOf(rule)
	ours := stamp.UID == p.Owner.UID || stamp.UID == p.FormerUID ||
		stamp.ClusterID == p.Cluster.ID && !p.request.IsLive(stamp.UID)
	return stamped && ours && !p.request.NeedsPodRule(existing.hash(), p.Owner.UID)
}

// refusal says why a target port must not be opened to the Service's clients, or returns nil. A rule
// cannot tell a Node from its pods, nor one Service's pods from another's.
func (p *planner) refusal(o opening) error {
	if !p.ToPods || p.forProxy(o.from) {
		return nil
	}
	// These are ssh, etcd, the API server, Kubernetes' other daemons and the usual node ports.
	if slices.Contains([]int{22, 2379, 2380, 6443}, o.port) || 10248 <= o.port && o.port <= 10259 ||
		30000 <= o.port && o.port <= 32767 {
		return fmt.Errorf("on the provider ovn, the rule for target port %d would open that port of the Nodes to the "+
			"Service's clients too; have the pods listen on another", o.port)
	}
	if other := p.request.Narrower(o.target(), o.from, p.Owner.UID); other != "" {
		return fmt.Errorf("on the provider ovn, the rule for target port %d would undo the source ranges of "+
			"Service %s, whose pods listen there too; have the pods listen on another", o.port, other)
	}
	return nil
}
