package plan

import (
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Abandoned is what the last Service left on purpose, as it does for a listener made by hand. No
// reconcile comes back to it, since no Service points there.
type Abandoned struct {
	// One of LoadBalancer and FloatingIP is set.
	LoadBalancer *octavia.LoadBalancer
	FloatingIP   *neutron.FloatingIP
	// Owner is the UID of the Service that the load balancer was made for, or the ID of the load
	// balancer that the floating IP was left to.
	Owner string
	// GoesWith is the ID of a load balancer that the floating IP must stay for, unless that is deleted too.
	GoesWith string
	// Step deletes it, unless Stays says why it must not.
	Step  model.Step
	Stays string
}

// FindAbandoned takes all of the project's load balancers and floating IPs. Load balancers come first.
func FindAbandoned(
	clusterID string, isLive func(uid string) bool, balancers []octavia.LoadBalancer, ips []neutron.FloatingIP,
) []Abandoned {
	var found []Abandoned
	for _, lb := range balancers {
		makers := ownership.Values(lb.Tags, model.OwnerKey)
		if len(makers) > 0 && !slices.ContainsFunc(makers, isLive) &&
			len(ownership.Owners(lb.Tags, ownership.Service)) == 0 &&
			slices.Contains(ownership.ClusterIDs(lb.Tags), clusterID) {
			found = append(found, abandonedBalancer(lb, makers[0]))
		}
	}
	for _, ip := range ips {
		stamp, _ := ownership.ParseStamp(ip.Description)
		if stamp.Kind == ownership.LoadBalancer && stamp.ClusterID == clusterID {
			found = append(found, abandonedAddress(ip, stamp.UID, balancers))
		}
	}
	return found
}

func abandonedBalancer(lb octavia.LoadBalancer, maker string) Abandoned {
	// Without a cascade, Octavia itself refuses if somebody has added a listener since.
	step := model.NewStep(model.Key{LoadBalancer: lb.ID, Op: model.DeleteLoadBalancer, Target: lb.ID},
		model.DeleteLoadBalancerAction{Seen: lb.Tags}, "delete load balancer %s", lb.ID)
	left := Abandoned{LoadBalancer: &lb, Owner: maker, Step: step}
	if len(lb.Listeners)+len(lb.Pools) > 0 {
		left.Stays = "it has listeners or pools that this cluster did not make"
	}
	return left
}

func abandonedAddress(ip neutron.FloatingIP, balancerID string, balancers []octavia.LoadBalancer) Abandoned {
	step := model.NewStep(model.Key{Op: model.ReleaseFloatingIP, Target: ip.Address},
		model.DeleteFloatingIPAction{IP: ip}, "release floating IP %s", ip.Address)
	left, vipPort := Abandoned{FloatingIP: &ip, Owner: balancerID, Step: step}, ""
	if i := slices.IndexFunc(balancers, func(lb octavia.LoadBalancer) bool { return lb.ID == balancerID }); i >= 0 {
		left.GoesWith, vipPort = balancerID, balancers[i].VIPPortID
	}
	if ip.PortID != "" && ip.PortID != vipPort {
		left.Stays = "bound to port " + ip.PortID
	}
	return left
}
