// Package apply sends the steps of a plan to the cloud. It is the only place where the engine
// writes, and it decides nothing.
package apply

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// Executor is safe for concurrent use.
type Executor struct {
	octavia  *octavia.Client
	neutron  *neutron.Client
	barbican *barbican.Client
	ports    *portQueue
}

// New does no I/O.
func New(api *openstack.Client) *Executor {
	network := neutron.New(api)
	return &Executor{
		octavia: octavia.New(api), neutron: network, barbican: barbican.New(api), ports: newPortQueue(network),
	}
}

// Result is what one call of Apply did.
type Result struct {
	// Writes are the steps that were sent, whether or not they succeeded.
	Writes []model.Write
	// Queued are the writes to ports that go on in the background.
	Queued []*PortWrite
	// Held are the steps that were not allowed, and those that depend on them.
	Held []model.Step
	// Err is set if the last of Writes failed in a way that any other write would too.
	Err error
}

// Apply sends each step whose prerequisites are done. A write to Octavia, a create and a write to
// ports are done only in a later plan, and a load balancer takes one write at a time. Writes to
// ports go on until ctx ends. A nil allow allows all.
func (x *Executor) Apply(ctx context.Context, steps []model.Step, allow func(model.Step) bool) Result {
	var result Result
	open, held, busy := sets.New[model.Key](), sets.New[model.Key](), sets.New[string]()
	perBalancer := map[string]int{}
	x.ports.expect(steps)
	for _, step := range steps {
		if open.Insert(step.Key); !step.Blocked {
			perBalancer[step.LoadBalancer]++
		}
	}
	for _, step := range steps {
		onOctavia, waitsForHeld := step.Action.Resource().OnOctavia(), held.HasAny(step.After...)
		if step.Blocked || !waitsForHeld && (open.HasAny(step.After...) || onOctavia && busy.Has(step.LoadBalancer)) {
			continue
		}
		if waitsForHeld || allow != nil && !allow(step) {
			held.Insert(step.Key)
			result.Held = append(result.Held, step)
			x.ports.withdraw(step.Key)
			continue
		}
		if action, onPorts := step.Action.(model.UpdatePortsAction); onPorts {
			result.Queued = append(result.Queued, x.ports.submit(ctx, step, action))
			continue
		}
		write := model.Write{
			Step: step, Sent: time.Now(), Last: step.LoadBalancer == "" || perBalancer[step.LoadBalancer] == 1,
		}
		write.Err = x.send(ctx, &write)
		result.Writes = append(result.Writes, write)
		switch {
		case stopsAll(write.Err):
			result.Err = write.Err
			return result
		case onOctavia && !model.IsRefusal(write.Err):
			busy.Insert(step.LoadBalancer)
		case write.Err == nil && !step.Op.GivesID():
			open.Delete(step.Key)
		}
	}
	return result
}

func stopsAll(err error) bool {
	kinds := []openstack.Kind{openstack.Unknown, openstack.Throttled, openstack.Unauthorized, openstack.Fenced}
	return err != nil && slices.Contains(kinds, openstack.KindOf(err))
}

func (x *Executor) send(ctx context.Context, write *model.Write) (err error) {
	id := write.LoadBalancer
	switch a := write.Action.(type) {
	case model.CreateLoadBalancerAction:
		write.LoadBalancerID, err = x.octavia.CreateLoadBalancer(ctx, a.Spec)
		return err
	case model.UpdateLoadBalancerAction:
		return x.whileTagsAre(ctx, id, a.Seen, func() error { return x.octavia.UpdateLoadBalancer(ctx, id, a.Change) })
	case model.DeleteLoadBalancerAction:
		return x.whileTagsAre(ctx, id, a.Seen, func() error { return x.octavia.DeleteLoadBalancer(ctx, id, a.Cascade) })
	case model.CreateListenerAction:
		return x.octavia.CreateListener(ctx, a.Spec)
	case model.UpdateListenerAction:
		return x.octavia.UpdateListener(ctx, a.ID, a.Change)
	case model.EnableListenerAction:
		return x.octavia.EnableListener(ctx, a.ID, a.Enabled, a.Tags)
	case model.DeleteListenerAction:
		return x.octavia.DeleteListener(ctx, a.ID)
	case model.CreatePoolAction:
		return x.octavia.CreatePool(ctx, a.Spec)
	case model.UpdatePoolAction:
		return x.octavia.UpdatePool(ctx, a.ID, a.Change)
	case model.DeletePoolAction:
		return x.octavia.DeletePool(ctx, a.ID)
	case model.SetMembersAction:
		return x.octavia.SetMembers(ctx, a.PoolID, a.Members)
	case model.CreateMemberAction:
		return x.octavia.CreateMember(ctx, a.PoolID, a.Spec)
	case model.UpdateMemberAction:
		return x.octavia.UpdateMember(ctx, a.PoolID, a.Member.ID, a.Member.MemberSpec)
	case model.DeleteMemberAction:
		return x.octavia.DeleteMember(ctx, a.PoolID, a.ID)
	case model.CreateMonitorAction:
		return x.octavia.CreateMonitor(ctx, a.Spec)
	case model.UpdateMonitorAction:
		return x.octavia.UpdateMonitor(ctx, a.ID, a.Change)
	case model.DeleteMonitorAction:
		return x.octavia.DeleteMonitor(ctx, a.ID)
	case model.CreateSecretAction:
		payload, err := a.Certificate.PKCS12()
		if err == nil {
			write.Secret, err = x.barbican.CreateSecret(ctx, a.Name, payload)
		}
		return err
	case model.DeleteSecretAction:
		return x.barbican.DeleteSecret(ctx, a.ID)
	}
	return x.sendToNeutron(ctx, write)
}

func (x *Executor) sendToNeutron(ctx context.Context, write *model.Write) (err error) {
	switch a := write.Action.(type) {
	case model.CreateFloatingIPAction:
		write.FloatingIP, err = x.allocate(ctx, a)
	case model.UpdateFloatingIPAction:
		write.FloatingIP, err = x.neutron.UpdateFloatingIP(ctx, a.IP.ID, a.IP.Revision, a.Change)
	case model.DeleteFloatingIPAction:
		err = openstack.IgnoreNotFound(x.neutron.DeleteFloatingIP(ctx, a.IP.ID))
	case model.CreateGroupAction:
		create := x.neutron.CreateSecurityGroup
		if a.Stateless {
			create = x.neutron.CreateStatelessGroup
		}
		write.Group, err = create(ctx, a.GroupName, a.Description)
	case model.DescribeGroupAction:
		_, err = x.neutron.DescribeSecurityGroup(ctx, a.GroupID, a.Description)
	case model.TagGroupAction:
		err = x.neutron.SetTags(ctx, neutron.SecurityGroups(), a.GroupID, a.Tags)
	case model.DeleteGroupAction:
		err = openstack.IgnoreNotFound(x.neutron.DeleteSecurityGroup(ctx, a.GroupID))
	case model.CreateRulesAction:
		write.Rules, err = x.neutron.CreateRules(ctx, a.Rules)
	case model.DeleteRuleAction:
		err = openstack.IgnoreNotFound(x.neutron.DeleteRule(ctx, a.ID))
	default:
		panic("no request for step " + write.Summary)
	}
	return err
}

// whileTagsAre stands in for the revision check that Octavia lacks. The tags list a load balancer's
// users, and another cluster may be one of them.
func (x *Executor) whileTagsAre(ctx context.Context, id string, seen []string, write func() error) error {
	lb, found, err := x.octavia.LoadBalancer(ctx, id)
	if err != nil {
		return err
	}
	if !found || !sets.New(lb.Tags...).Equal(sets.New(seen...)) {
		return &openstack.Error{
			Kind: openstack.Stale, Service: openstack.LoadBalancer,
			Message: "somebody else is changing the load balancer",
		}
	}
	return write()
}

// allocate goes on to the next subnet only after a clear refusal, such as a full subnet.
func (x *Executor) allocate(
	ctx context.Context, action model.CreateFloatingIPAction,
) (ip neutron.FloatingIP, err error) {
	subnets := action.SubnetIDs
	if len(subnets) == 0 {
		subnets = []string{""}
	}
	for _, action.Spec.SubnetID = range subnets {
		if ip, err = x.neutron.CreateFloatingIP(ctx, action.Spec); !model.IsRefusal(err) {
			break
		}
	}
	return ip, err
}
