package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// neighbours are the other Services of the plan that use this load balancer.
func (p planner) neighbours() []*model.Desired {
	return slices.DeleteFunc(slices.Clone(p.Desired), func(other *model.Desired) bool {
		return other == p.want || other.Target == nil || other.Target.ID != p.lb.ID || !other.Target.Claim.Joined()
	})
}

// owner is the Service that the load balancer was made for, or nil if that is gone or another cluster's.
func (p planner) owner() *model.Desired {
	for _, other := range p.neighbours() {
		if other.Target.Claim.Owns {
			return other
		}
	}
	return nil
}

func (p planner) madeByCluster() bool {
	return len(ownership.Values(p.lb.Tags, model.OwnerKey)) > 0 && slices.Contains(p.lb.Tags, p.want.Cluster.Tag())
}

// join admits the Service to a load balancer that is not its own. Its mark comes first, so that
// nothing is made there that a later reconcile could not find.
func (p planner) join() {
	lb := p.lb
	if p.want.Scope != model.Everything {
		return
	}
	if reason := p.joinRefusal(); reason != "" {
		p.problem("cannot share load balancer %s: %s", lb.ID, reason)
		return
	}
	free := true
	for _, want := range p.want.Listeners {
		if want.Err != nil {
			p.problem("port %s: %w", want.Slot, want.Err)
		}
		free = p.slotIsFree(want.Slot) && want.Err == nil && free
	}
	if !free {
		return
	}
	p.joining[lb.ID] = append(p.joining[lb.ID], p.want)
	if owner := p.owner(); owner != nil && !p.want.Moving() {
		out := p.out[owner.Owner.UID]
		out.Notices = append(out.Notices,
			model.Normal("LoadBalancerShared", "Service %s joins this Service's load balancer", p.want.Owner))
	}
	mark := p.markLoadBalancer(nil)
	p.waitingFor(mark, func() {
		p.openGroups()
		p.ports()
	})
}

// waitingFor makes every step that plan adds wait for an earlier one.
func (p planner) waitingFor(earlier model.Key, plan func()) {
	first := len(p.steps)
	plan()
	for i := first; i < len(p.steps) && earlier.Op != ""; i++ {
		step := &p.steps[i]
		step.After, step.Blocked = append(step.After, earlier), step.Blocked || p.blocked(earlier)
	}
}

func (p planner) joinRefusal() string {
	// A Service that follows its owner to a replacement has been admitted before.
	if !p.want.Moving() {
		if reason := cmp.Or(p.missingAdmission(), p.clash()); reason != "" {
			return reason
		}
	}
	return p.unenforceable(p.lb.Features, p.lb.Exposure)
}

func (p planner) missingAdmission() string {
	lb, cfg, namespace := p.lb, p.Request.Config.LoadBalancer, p.want.Owner.Namespace
	if lb.OwnerUID() == p.want.Owner.UID {
		return ""
	}
	if reason := p.missingConsent(); reason != "" {
		return reason
	}
	users := len(p.joining[lb.ID])
	for _, tag := range lb.Tags {
		if strings.HasPrefix(tag, model.NamePrefix) {
			if users++; cfg.SharedLBSameNamespace && namespaceIn(tag) != namespace {
				return "a Service of another namespace uses it, and cloud.conf sets shared-lb-same-namespace"
			}
		}
	}
	if users >= cfg.MaxSharedLB && p.want.Settings.Group.IsZero() {
		return fmt.Sprintf("it has %s already, and max-shared-lb in cloud.conf allows no more; "+
			"raise that, or share by %s", count(users, "Service"), annotation.Group)
	}
	return ""
}

// clash says why the load balancer is not what the Service asks for, or returns "".
func (p planner) clash() string {
	lb, internal := p.lb, p.want.Settings.Internal
	public := func(other *model.Desired) bool { return !other.Settings.Internal && !other.Deleting }
	switch {
	case internal && (lb.Floating != nil || slices.ContainsFunc(p.neighbours(), public)):
		return fmt.Sprintf("this Service is internal, and %s has made it public; "+
			"an internal Service can share only an internal load balancer", lb.DescribeOwner())
	case !internal && lb.VIP4().IsValid() && lb.Floating == nil && p.want.Floating.Skipped.Type != "Normal":
		return fmt.Sprintf("it has no floating IP, and only %s may give it one; "+
			"to share it as it is, make this Service internal", lb.DescribeOwner())
	case len(p.want.Conflicts) > 0 && !p.want.Settings.Group.IsZero():
		return fmt.Sprintf("this Service's settings differ from those of %s: %s",
			lb.DescribeOwner(), strings.Join(p.want.Conflicts, "; "))
	}
	return ""
}

// awaitsOwner keeps a guest off a load balancer that its owner has yet to finish, or is about to build again.
func (p planner) awaitsOwner() bool {
	lb, owner := p.lb, p.owner()
	if owner == nil {
		return false
	}
	unpublished := owner.Record.LoadBalancerID != lb.ID && p.out[owner.Owner.UID].Status == nil
	if p.want.Moving() && lb.Status == octavia.Error ||
		!p.want.Moving() && !p.want.Settings.Group.IsZero() && !lb.Claim.Joined() && unpublished {
		p.awaitGroup(fmt.Sprintf("Service %s to get the load balancer", owner.Owner))
		return true
	}
	return false
}

func (p planner) explainGroupWait() {
	if p.want.AwaitsGroup != "" && p.want.Scope == model.Everything {
		p.awaitGroup(p.want.AwaitsGroup)
	}
}

// awaitGroup needs no timer, since the Services of a load balancer are planned together.
func (p planner) awaitGroup(what string) {
	p.Wait.For = cmp.Or(p.Wait.For, what)
	p.notify(model.Normal("LoadBalancerSharingWaits", "Waiting for %s", what))
}

// namespaceIn reads the name of a Service's load balancer. Namespaces and Services have no
// underscore in their names; a cluster may.
func namespaceIn(name string) string {
	fields := strings.Split(name, "_")
	return fields[max(0, len(fields)-2)]
}

// missingConsent accepts only what the joining Service's author cannot give: the owner's namespace,
// the owner's annotation, or a tag in the cloud.
func (p planner) missingConsent() string {
	namespace := p.want.Owner.Namespace
	tag := ownership.Tag(model.ShareWithKey, namespace)
	owner, group := p.owner(), p.want.Settings.Group
	switch {
	case slices.Contains(p.lb.Tags, tag):
	case !group.IsZero():
		admits := func(other *model.Desired) bool {
			return other.Settings.Group == group && other.Owner.Namespace == group.Namespace && !other.Deleting &&
				other.Settings.SharesWith(namespace)
		}
		if namespace != group.Namespace && !slices.ContainsFunc(p.Desired, admits) {
			return fmt.Sprintf("a Service of group %s in namespace %s must list %s in the annotation %s",
				group.Name, group.Namespace, namespace, annotation.ShareWith)
		}
	case owner != nil:
		if owner.Owner.Namespace != namespace && !owner.Settings.SharesWith(namespace) {
			return fmt.Sprintf("its owner is in another namespace, and must list %s in the annotation %s",
				namespace, annotation.ShareWith)
		}
	case !p.madeByCluster() || namespaceIn(p.lb.Name) != namespace:
		return fmt.Sprintf("no Service of this namespace owns it; to allow that, run "+
			"`openstack loadbalancer set --tag %s %s`", tag, p.lb.ID)
	}
	return ""
}

// slotIsFree also counts the ports that senior Services ask for and do not have yet.
func (p planner) slotIsFree(slot model.Slot) bool {
	if i := slices.IndexFunc(p.lb.Foreign, inSlot(slot)); i >= 0 {
		holder := "listener " + p.lb.Foreign[i].ID
		if users := ownership.Owners(p.lb.Foreign[i].Tags, ownership.Service); len(users) > 0 {
			holder = "Service " + users[0].String()
		}
		p.problem("port %s of load balancer %s is taken by %s; use another port", slot, p.lb.ID, holder)
		return false
	}
	for _, other := range slices.Concat(p.neighbours(), p.joining[p.lb.ID]) {
		wants := slices.ContainsFunc(other.Listeners, func(l model.Listener) bool { return l.Slot == slot })
		if wants && bySeniority(other, p.want) < 0 && !slices.ContainsFunc(p.lb.Own, inSlot(slot)) {
			p.problem("port %s of load balancer %s is taken by Service %s; use another port",
				slot, p.lb.ID, other.Owner)
			return false
		}
	}
	return !p.blockedByMonitor(slot)
}
