package status

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// Octavia's operating statuses that are not healthy, beside ERROR.
const offline, degraded = "OFFLINE", "DEGRADED"

// reportDelay is how long after a change Octavia may take to report members as ONLINE.
const reportDelay = 2 * time.Minute

// balancerIndex is what three lists say of the load balancers.
type balancerIndex struct {
	byID map[string]octavia.LoadBalancer
	// listeners are by the ID of their load balancer, and pools by their own.
	listeners map[string][]octavia.Listener
	pools     map[string]octavia.Pool
}

// readBalancers reads one load balancer or, with no ID, all of the project's.
func (i inspector) readBalancers(ctx context.Context, id string) (balancerIndex, error) {
	client := octavia.New(i.Cloud())
	index := balancerIndex{byID: map[string]octavia.LoadBalancer{}, pools: map[string]octavia.Pool{}}
	balancers := make([]octavia.LoadBalancer, 1)
	var err error
	if id == "" {
		balancers, err = client.LoadBalancers(ctx, octavia.Filter{})
	} else {
		balancers[0], _, err = client.LoadBalancer(ctx, id)
	}
	if err != nil {
		return index, err
	}
	listeners, listenersErr := client.Listeners(ctx, id)
	pools, poolsErr := client.Pools(ctx, id)
	for _, lb := range balancers {
		index.byID[lb.ID] = lb
	}
	for _, pool := range pools {
		index.pools[pool.ID] = pool
	}
	listeners = slices.DeleteFunc(listeners, func(l octavia.Listener) bool { return len(l.LoadBalancers) == 0 })
	index.listeners = groupBy(listeners, func(l octavia.Listener) string { return l.LoadBalancers[0].ID })
	return index, cmp.Or(listenersErr, poolsErr)
}

// judgeTraffic says which of the Service's ports Octavia does not see serving.
func (i inspector) judgeTraffic(o *Object, service *v1.Service, index balancerIndex, lb octavia.LoadBalancer) {
	if lb.Status == octavia.Error {
		o.because(Failing, "load balancer %s is in ERROR", lb.ID)
	}
	if lb.Status == octavia.PendingCreate || lb.Status == octavia.PendingDelete {
		return
	}
	down := Failing
	if time.Since(cmp.Or(lb.UpdatedAt, lb.CreatedAt).Time)+i.Cloud().Skew(openstack.LoadBalancer) < reportDelay {
		down = Waiting
	}
	advice := "check the Service's pods, and that the Nodes' security groups admit the node port"
	toPods, noMembers := i.settingsOf(service).Members == annotation.Pods, "port %s has no members"
	if toPods {
		advice = "check that the pods' addresses are routed, and that the Nodes' security groups admit the target port"
		noMembers += ", because no ready pod of the Service has its target port"
	}
	claim := model.Identify(service, i.Cluster).Claim(lb, false)
	for _, listener := range index.listeners[lb.ID] {
		pool, hasPool := index.pools[listener.PoolID]
		switch slot := model.SlotOf(listener); {
		case !claim.OwnsListener(listener) || !hasPool:
		case !listener.Enabled || !pool.Enabled:
			o.because(Failing, "port %s is disabled in Octavia", slot)
		case len(pool.Members) == 0:
			o.because(down, noMembers, slot)
		case pool.OperatingStatus == string(octavia.Error):
			o.because(down, "no member behind port %s passes the health check; %s", slot, advice)
		case pool.OperatingStatus == offline:
			o.because(down, "Octavia reports the members behind port %s as OFFLINE. If the port does not answer, "+
				"give the load balancer's ID to the cloud's administrator", slot)
		// With the traffic policy Local, only the Nodes that have a pod pass the check.
		case pool.OperatingStatus == degraded &&
			(toPods || service.Spec.ExternalTrafficPolicy != v1.ServiceExternalTrafficPolicyLocal):
			o.because(down, "some members behind port %s fail the health check; %s", slot, advice)
		}
	}
}

func (i inspector) settingsOf(service *v1.Service) annotation.Settings {
	settings, _, _ := annotation.Parse(service, i.Manager.Config) // The preview reports what is invalid.
	return settings
}

// balancerTree is what describing one load balancer's children takes.
type balancerTree struct {
	*Object
	claim        model.Claim
	index        balancerIndex
	settings     annotation.Settings
	certificates map[string]Resource
}

// addBalancer adds the tree of one of a Service's load balancers.
func (i inspector) addBalancer(
	ctx context.Context, o *Object, service *v1.Service, preview installation.Preview,
	index balancerIndex, lb octavia.LoadBalancer,
) error {
	health, err := octavia.New(i.Cloud()).Health(ctx, lb.ID)
	if err != nil {
		return err
	}
	r := healthResource("load balancer", describeBalancer(lb, preview), health)
	if health.Status.Pending() {
		r.Health = Waiting
	}
	if lb.VIPPortID != "" {
		if r.Children, err = i.floatingIPs(ctx, lb.VIPPortID); err != nil {
			return err
		}
	}
	tree := balancerTree{
		Object: o, claim: model.Identify(service, i.Cluster).Claim(lb, false), index: index,
		settings: i.settingsOf(service),
	}
	if tree.certificates, err = i.certificates(ctx, service, preview.Secrets); err != nil {
		o.cannotSee(err)
	}
	for _, listener := range index.listeners[lb.ID] {
		at := slices.IndexFunc(health.Listeners, func(h octavia.Health) bool { return h.ID == listener.ID })
		if at >= 0 && lb.Status != octavia.PendingCreate {
			r.Children = append(r.Children, tree.listener(listener, health.Listeners[at]))
		}
	}
	o.Children = append(o.Children, r)
	return nil
}

func describeBalancer(lb octavia.LoadBalancer, preview installation.Preview) string {
	var vips []string
	for _, vip := range lb.VIPs() {
		vips = append(vips, vip.String())
	}
	facts := []string{lb.Provider}
	switch target := preview.Balancer; {
	case target != nil && target.ID == lb.ID:
		if facts = append(facts, target.Role); target.Group != "" {
			facts = append(facts, "group "+target.Group)
		}
		if target.Replaces != "" {
			facts = append(facts, "the replacement")
		}
	default:
		facts = append(facts, "to be left")
	}
	return fmt.Sprintf("%s (%s)", strings.Join(vips, ", "), strings.Join(facts, ", "))
}

func (t balancerTree) listener(listener octavia.Listener, health octavia.Health) Resource {
	r := healthResource("listener", fmt.Sprintf("%s:%d", listener.Protocol, listener.Port), health)
	if owners := ownership.Owners(listener.Tags, ownership.Service); len(owners) > 0 &&
		!t.claim.OwnsListener(listener) {
		r.Name += " of " + owners[0].String()
		return r
	}
	const shownRanges = 3
	if ranges := listener.AllowedCIDRs; len(ranges) > shownRanges {
		r.Name += fmt.Sprintf(" from %s and %d more", strings.Join(ranges[:shownRanges], ", "), len(ranges)-shownRanges)
	} else if len(ranges) > 0 {
		r.Name += " from " + strings.Join(ranges, ", ")
	}
	if !listener.Enabled {
		r.State, r.Health = "closed", Failing
	}
	r.Children = certificatesOf(listener, t.certificates)
	for _, pool := range health.Pools {
		r.Children = append(r.Children, t.pool(model.SlotOf(listener), pool))
	}
	return r
}

func (t balancerTree) pool(slot model.Slot, pool octavia.Health) Resource {
	r := healthResource("pool", string(t.index.pools[pool.ID].Protocol), pool)
	if pool.Monitor != nil && pool.Monitor.ID != "" {
		r.Children = append(r.Children, healthResource("monitor", pool.Monitor.Type, *pool.Monitor))
	}
	offlineMembers, weightless := 0, 0
	for _, member := range pool.Members {
		tuning := model.TuningOf(octavia.MemberSpec{Name: member.Name})
		child := healthResource("member", tuning.Name+" "+net.JoinHostPort(member.Address, strconv.Itoa(member.Port)),
			member)
		switch {
		case tuning.Name != member.Name:
			child.State, child.Health = "takes no new connections", Waiting
			if weightless++; !tuning.DrainingSince.IsZero() {
				ends := tuning.DrainingSince.Add(t.settings.DrainTimeout)
				child.State = "draining until " + ends.UTC().Format(time.RFC3339)
			}
		case member.OperatingStatus == offline:
			offlineMembers++
		}
		r.Children = append(r.Children, child)
	}
	if offlineMembers > 0 && pool.OperatingStatus != offline {
		t.because(Waiting, "port %s has OFFLINE members: %d of %d", slot, offlineMembers, len(pool.Members))
	}
	if weightless > 0 && weightless == len(pool.Members) {
		t.because(Failing, "no member behind port %s takes new connections; check the Service's pods and Nodes", slot)
	}
	return r
}

// healthResource does not count a pending state as a wait. Work on any child shows on the load balancer,
// and Zed leaves the children of a one-request load balancer PENDING_CREATE for good.
func healthResource(kind, name string, h octavia.Health) Resource {
	state := strings.TrimSuffix(string(h.Status)+", "+h.OperatingStatus, ", ")
	r := Resource{Kind: kind, Name: name, ID: h.ID, State: state, Health: Healthy}
	if h.Status == octavia.Error || h.OperatingStatus == string(octavia.Error) {
		r.Health = Failing
	} else if h.OperatingStatus == offline {
		r.Health = Waiting
	}
	return r
}

// addSecurityGroups reads the Service's own group and the Nodes' group, and no other of the project's.
func (i inspector) addSecurityGroups(ctx context.Context, o *Object, service *v1.Service) error {
	client, owner := neutron.New(i.Cloud()), model.Identify(service, i.Cluster).Owner
	groups, err := client.ListSecurityGroups(ctx, neutron.SecurityGroupFilter{Name: model.GroupName(owner)})
	if id := i.Manager.Config.LoadBalancer.NodeSecurityGroup; id != "" && err == nil {
		var shared neutron.SecurityGroup
		shared, err = client.GetSecurityGroup(ctx, id)
		shared.Rules = slices.DeleteFunc(shared.Rules, func(rule neutron.Rule) bool {
			return !owner.Owns(rule.Description)
		})
		groups = append(groups, shared)
	}
	for _, group := range groups {
		sources := sets.New[string]()
		for _, rule := range group.Rules {
			if rule.Direction == "ingress" {
				sources.Insert(cmp.Or(rule.RemotePrefix, "anywhere"))
			}
		}
		if sources.Len() > 0 {
			o.Children = append(o.Children, Resource{
				Kind: "security group", Name: "from " + strings.Join(sets.List(sources)[:min(sources.Len(), 3)], ", "),
				ID: group.ID, State: fmt.Sprintf("rules: %d", len(group.Rules)), Health: Healthy,
			})
		}
	}
	return openstack.IgnoreNotFound(err)
}
