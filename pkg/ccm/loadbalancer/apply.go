package loadbalancer

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/barbican"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// perform is the only place where the engine writes to Octavia or to floating IPs.
func (r *runner) perform(ctx context.Context, step model.Step) error {
	write, onOctavia := step.Action.(plan.Write)
	if !onOctavia {
		return r.writeFloatingIP(ctx, step)
	}
	if err := r.checkCertificates(ctx, write.On().Certificates); err != nil {
		return err
	}
	switch action := write.(type) {
	case plan.CreateLoadBalancer:
		return r.createLoadBalancer(ctx, action)
	case plan.MarkLoadBalancer:
		return r.whileTagsAre(ctx, action.LoadBalancerID, action.Seen, func() error {
			return r.octavia.UpdateLoadBalancer(ctx, action.LoadBalancerID, action.Change)
		})
	case plan.DeleteLoadBalancer:
		return r.whileTagsAre(ctx, action.LoadBalancerID, action.Seen, func() error {
			return r.octavia.DeleteLoadBalancer(ctx, action.LoadBalancerID, action.Cascade)
		})
	case plan.CreateListener:
		return r.createListener(ctx, step, action)
	case plan.UpdateListener:
		return r.octavia.UpdateListener(ctx, action.ID, action.Change)
	case plan.DeleteListener:
		if action.Undo != nil {
			r.memory.undo[step.Chain] = *action.Undo
		}
		return r.octavia.DeleteListener(ctx, action.ID)
	}
	return r.writePool(ctx, write)
}

func (r *runner) writePool(ctx context.Context, write plan.Write) error {
	pool := write.On().PoolID
	switch action := write.(type) {
	case plan.CreatePool:
		return r.octavia.CreatePool(ctx, action.Spec)
	case plan.UpdatePool:
		return r.octavia.UpdatePool(ctx, pool, action.Change)
	case plan.DeletePool:
		return r.octavia.DeletePool(ctx, pool)
	case plan.SetMembers:
		return r.octavia.SetMembers(ctx, pool, action.Members)
	case plan.CreateMember:
		return r.octavia.CreateMember(ctx, pool, action.Spec)
	case plan.SetMonitorPort:
		return r.octavia.SetMonitorPort(ctx, pool, action.ID, action.Port)
	case plan.DeleteMember:
		return r.octavia.DeleteMember(ctx, pool, action.ID)
	case plan.CreateMonitor:
		return r.octavia.CreateMonitor(ctx, action.Spec)
	case plan.UpdateMonitor:
		return r.octavia.UpdateMonitor(ctx, action.ID, action.Change)
	case plan.DeleteMonitor:
		return r.octavia.DeleteMonitor(ctx, action.ID)
	}
	return errUnplanned
}

func (r *runner) checkCertificates(ctx context.Context, refs []string) error {
	if r.config.ContainerStore != "barbican" {
		return nil
	}
	for _, text := range slices.Compact(slices.Sorted(slices.Values(refs))) {
		ref, err := barbican.ParseRef(text)
		if err == nil {
			err = r.barbican.Check(ctx, ref)
		}
		if err != nil {
			return fmt.Errorf("certificate %s: %w", text, err)
		}
	}
	return nil
}

func (r *runner) createLoadBalancer(ctx context.Context, action plan.CreateLoadBalancer) error {
	id, err := r.octavia.CreateLoadBalancer(ctx, action.Spec)
	if kind := openstack.KindOf(err); action.Fallback != nil &&
		(kind == openstack.Invalid || kind == openstack.Conflict) {
		id, err = r.octavia.CreateLoadBalancer(ctx, *action.Fallback)
	}
	if err == nil {
		r.memory.createdID = id
	}
	r.noteDoubt(err)
	return err
}

// noteDoubt remembers a create that got no answer, and so may have made what no list shows yet.
func (r *runner) noteDoubt(err error) {
	if openstack.KindOf(err) == openstack.Unavailable {
		r.memory.maybeCreated = time.Now()
	}
}

// whileTagsAre stands in for the revision check that Octavia lacks. The tags are the list of a
// load balancer's users, so this also keeps it from being deleted under one that just joined.
func (r *runner) whileTagsAre(ctx context.Context, id string, seen []string, write func() error) error {
	defer r.tagLocks.lock(id)()
	lb, found, err := r.octavia.LoadBalancer(ctx, id)
	if err != nil {
		return err
	}
	if !found || !slices.Equal(slices.Sorted(slices.Values(lb.Tags)), slices.Sorted(slices.Values(seen))) {
		return errChanged
	}
	return write()
}

// createListener brings the old listener back if the one that it made room for is refused.
// Only Octavia can tell whether it can use a certificate, and only when the port is free.
func (r *runner) createListener(ctx context.Context, step model.Step, action plan.CreateListener) error {
	old, replaces := r.memory.undo[step.Chain]
	if replaces = replaces && old.LoadBalancerID == action.LoadBalancerID; replaces {
		action.Spec.Enabled = old.Enabled
	}
	err := r.octavia.CreateListener(ctx, action.Spec)
	if replaces && isRefusal(err) {
		old.AllowedCIDRs = action.Spec.AllowedCIDRs
		r.memory.refused[step.Chain] = refusal{
			fmt.Errorf("%s: %w; the %s listener was put back", step.Summary, err, old.Protocol), time.Now(),
		}
		if undoErr := r.octavia.CreateListener(ctx, old); undoErr != nil {
			delete(r.memory.refused, step.Chain)
			return errors.Join(err, undoErr)
		}
		err = nil
	}
	if err == nil {
		delete(r.memory.undo, step.Chain)
	}
	return err
}

func (r *runner) writeFloatingIP(ctx context.Context, step model.Step) error {
	switch action := step.Action.(type) {
	case plan.AllocateFloatingIP:
		return r.allocate(ctx, action)
	case plan.UpdateFloatingIP:
		err := r.updateFloatingIP(ctx, action.IP, action.IP.Revision, action.Change)
		if old := action.Undo; old != nil && isRefusal(err) {
			r.memory.refused[step.Chain] = refusal{
				fmt.Errorf("%s: %w; %s was put back", step.Summary, err, old.Address), time.Now(),
			}
			r.want.Floating.Address = netip.Addr{}
			back := neutron.FloatingIPChange{PortID: old.PortID, FixedAddress: old.FixedAddress}
			return errors.Join(err, r.updateFloatingIP(ctx, *old, neutron.AnyRevision, back))
		}
		return err
	case plan.ReleaseFloatingIP:
		err := openstack.IgnoreNotFound(r.neutron.DeleteFloatingIP(ctx, action.ID))
		if err == nil {
			r.dropFloatingIP(action.ID)
		}
		return err
	}
	return errUnplanned
}

func (r *runner) updateFloatingIP(
	ctx context.Context, seen neutron.FloatingIP, revision int, change neutron.FloatingIPChange,
) error {
	change.QoSPolicyID = seen.QoSPolicyID
	ip, err := r.neutron.UpdateFloatingIP(ctx, seen.ID, revision, change)
	if err == nil {
		r.noteFloatingIP(ip)
	}
	return err
}

// allocate goes on to the next subnet only after a clear refusal, such as a full subnet.
func (r *runner) allocate(ctx context.Context, action plan.AllocateFloatingIP) (err error) {
	subnets := action.SubnetIDs
	if len(subnets) == 0 {
		subnets = []string{""}
	}
	for _, action.Spec.SubnetID = range subnets {
		var ip neutron.FloatingIP
		if ip, err = r.neutron.CreateFloatingIP(ctx, action.Spec); err == nil {
			r.noteFloatingIP(ip)
			r.memory.allocatedID = ip.ID
		}
		r.noteDoubt(err)
		if !isRefusal(err) {
			break
		}
	}
	return err
}
