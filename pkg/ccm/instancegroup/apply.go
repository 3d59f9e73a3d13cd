package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// concurrentMembers is how many members are worked on at once.
const concurrentMembers = 5

// executor applies one plan. It records what it makes in the plan's status.
type executor struct {
	*Engine
	plan.Plan
	group *v1alpha1.InstanceGroup
	marks plan.Marks
	ids   resolved

	client        kubernetes.Interface
	loadBalancers LoadBalancers
	// save stores the status, and fails if the group has changed since it was read.
	save  func(ctx context.Context) error
	event func(kind, reason, message string)

	wrote atomic.Bool
}

// apply runs each member's steps. One member's error never stops another.
func (p *executor) apply(ctx context.Context) error {
	shared := p.run(ctx, &v1alpha1.Member{}, func(step plan.Step) bool { return step.Action == plan.CreateServerGroup })
	if shared != nil {
		p.DropCreates()
	}
	errs := make([]error, len(p.Status.Members))
	p.eachMember(func(i int, member *v1alpha1.Member) {
		errs[i] = p.run(ctx, member, func(step plan.Step) bool { return step.Action != plan.CreateServer })
	})
	saveErr := p.createServers(ctx, errs)
	for i, err := range errs {
		if err != nil {
			p.Status.Members[i].Message = err.Error()
		}
	}
	cleanup := p.run(ctx, &v1alpha1.Member{}, func(step plan.Step) bool {
		return step.Action == plan.DeleteServerGroup
	})
	return mostSerious(append(errs, shared, saveErr, cleanup))
}

// createServers first notes each create in the status: Nova takes no idempotency key, and a
// successor must know that a server may be about to appear.
func (p *executor) createServers(ctx context.Context, errs []error) error {
	due, now := map[string]bool{}, metav1.Now()
	for i := range p.Status.Members {
		member := &p.Status.Members[i]
		if errs[i] == nil && slices.ContainsFunc(p.Steps,
			func(s plan.Step) bool { return s.Action == plan.CreateServer && s.Member == member.Name }) {
			due[member.Name], member.UnconfirmedSince = true, &now
		}
	}
	if len(due) == 0 {
		return nil
	}
	err := p.save(ctx)
	p.eachMember(func(i int, member *v1alpha1.Member) {
		if !due[member.Name] {
			return
		}
		if member.UnconfirmedSince = nil; err == nil {
			errs[i] = p.run(ctx, member, func(step plan.Step) bool { return step.Action == plan.CreateServer })
		}
	})
	return err
}

func (p *executor) eachMember(work func(int, *v1alpha1.Member)) {
	var workers errgroup.Group
	workers.SetLimit(concurrentMembers)
	for i := range p.Status.Members {
		workers.Go(func() error {
			work(i, &p.Status.Members[i])
			return nil
		})
	}
	_ = workers.Wait()
}

// mostSerious picks the error to report: a real failure before a wait.
func mostSerious(errs []error) error {
	var found error
	for _, err := range errs {
		if err != nil && (found == nil || isWait(found) && !isWait(err)) {
			found = err
		}
	}
	return found
}

func isWait(err error) bool {
	_, draining := errors.AsType[*drainingError](err)
	return draining || openstack.KindOf(err) == openstack.Busy
}

func (p *executor) run(ctx context.Context, member *v1alpha1.Member, wanted func(plan.Step) bool) error {
	for _, step := range p.Steps {
		if step.Member != member.Name || !wanted(step) {
			continue
		}
		if err := p.step(ctx, member, step); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
		if !step.OnNode() {
			p.wrote.Store(true)
			klog.FromContext(ctx).V(2).Info("Applied a step", "step", step.String())
		}
	}
	return nil
}

func (p *executor) step(ctx context.Context, member *v1alpha1.Member, step plan.Step) error {
	switch step.Action {
	case plan.CreateServerGroup:
		return p.createServerGroup(ctx, step.Name)
	case plan.DeleteServerGroup:
		p.newServerGroups.ForgetID(step.ID)
		return openstack.IgnoreNotFound(p.nova.DeleteServerGroup(ctx, step.ID))
	case plan.CreatePort:
		return p.createPort(ctx, member, step)
	case plan.TagPort:
		return p.addTags(ctx, neutron.Ports(), step)
	case plan.AttachPort:
		return p.nova.AttachInterface(ctx, member.ServerID, step.ID)
	case plan.DeletePort:
		return openstack.IgnoreNotFound(p.neutron.DeletePort(ctx, step.ID))
	case plan.CreateFloatingIP:
		return p.createFloatingIP(ctx, member)
	case plan.TagFloatingIP:
		return p.addTags(ctx, neutron.FloatingIPs(), step)
	case plan.BindFloatingIP:
		return p.bindFloatingIP(ctx, member)
	case plan.DeleteFloatingIP:
		return openstack.IgnoreNotFound(p.neutron.DeleteFloatingIP(ctx, step.ID))
	case plan.CreateServer:
		return p.createServer(ctx, member)
	case plan.UpdateNode:
		return updateNode(ctx, p.client, step.Name, p.group)
	case plan.DrainNode:
		return p.drain(ctx, member, step)
	case plan.AwaitPools:
		return p.awaitPools(ctx, step)
	case plan.DeleteServer:
		err := p.nova.DeleteServer(ctx, step.ID)
		if err == nil {
			p.event(corev1.EventTypeNormal, "DeletingServer",
				fmt.Sprintf("Deleting server %s (%s)", step.Name, step.ID))
		}
		return openstack.IgnoreNotFound(err)
	}
	return errors.ErrUnsupported
}

func (p *executor) createServerGroup(ctx context.Context, name string) error {
	p.serverGroupLock.Lock()
	defer p.serverGroupLock.Unlock()
	key, sent := serverGroupKey{name, plan.Policy(p.group)}, time.Now()
	if p.ServerGroupID = p.newServerGroups.Get(key).ID; p.ServerGroupID != "" {
		return nil
	}
	group, err := p.nova.CreateServerGroup(ctx, name, key.policy)
	if err == nil {
		p.ServerGroupID = group.ID
		p.newServerGroups.Expect(key, group.ID, sent)
	}
	return err
}

// noteUnknownOutcome delays the member's next create if this one may have taken effect.
func noteUnknownOutcome(member *v1alpha1.Member, err error) error {
	if kind := openstack.KindOf(err); kind == openstack.Unavailable || kind == openstack.Unknown {
		member.UnconfirmedSince = new(metav1.Now())
	}
	return err
}

func (p *executor) createPort(ctx context.Context, member *v1alpha1.Member, step plan.Step) error {
	port, err := p.neutron.CreatePort(ctx, neutron.NewPort{
		Name: step.Name, Description: p.marks.PortDescription(),
		NetworkID: p.ids.networkIDs[step.Network], SecurityGroups: p.ids.securityGroupIDs,
	})
	if err != nil {
		return noteUnknownOutcome(member, err)
	}
	network := p.Networks[member.Name]
	for len(network.Ports) <= step.Network {
		network.Ports, member.PortIDs = append(network.Ports, neutron.Port{}), append(member.PortIDs, "")
	}
	network.Ports[step.Network], member.PortIDs[step.Network] = port, port.ID
	return p.neutron.SetTags(ctx, neutron.Ports(), port.ID, p.marks.Tags(member.Name))
}

// addTags leaves the tags that others have added.
func (p *executor) addTags(ctx context.Context, kind neutron.Resource, step plan.Step) error {
	for _, tag := range step.Tags {
		if err := p.neutron.AddTag(ctx, kind, step.ID, tag); err != nil {
			return err
		}
	}
	return nil
}

var errNoTarget = errors.New("the server's first port has no IPv4 address, which a floating IP needs. " +
	"Put a network with an IPv4 subnet first in spec.networks, or remove spec.floatingIP")

func (p *executor) createFloatingIP(ctx context.Context, member *v1alpha1.Member) error {
	network := p.Networks[member.Name]
	portID, address := network.Target()
	if portID == "" {
		return errNoTarget
	}
	ip, err := p.neutron.CreateFloatingIP(ctx, neutron.NewFloatingIP{
		NetworkID: p.ids.externalID, PortID: portID, FixedAddress: address,
		Description: p.marks.FloatingIPDescription(member.Name),
	})
	if err != nil {
		return noteUnknownOutcome(member, err)
	}
	network.FloatingIP, member.FloatingIPID = ip, ip.ID
	return p.neutron.SetTags(ctx, neutron.FloatingIPs(), ip.ID, p.marks.Tags(member.Name))
}

func (p *executor) bindFloatingIP(ctx context.Context, member *v1alpha1.Member) error {
	network := p.Networks[member.Name]
	portID, address := network.Target()
	if portID == "" {
		return errNoTarget
	}
	_, err := p.neutron.UpdateFloatingIP(ctx, network.FloatingIP.ID, neutron.AnyRevision,
		neutron.FloatingIPChange{PortID: portID, FixedAddress: address, QoSPolicyID: network.FloatingIP.QoSPolicyID})
	return err
}

func (p *executor) createServer(ctx context.Context, member *v1alpha1.Member) error {
	network, template := p.Networks[member.Name], p.group.Spec.Template
	userData, err := plan.UserData(p.ids.userData, p.group.Name, *member, *network)
	if err != nil {
		return badSpec("spec.userDataSecret: %v", err)
	}
	server := nova.NewServer{
		Name: member.Name, FlavorID: p.ids.flavorID, ImageID: p.ids.imageID, Zone: member.Zone,
		KeyName: template.KeyPair, ServerGroupID: p.ServerGroupID, PortIDs: member.PortIDs,
		Tags: p.marks.Tags(member.Name), Metadata: p.marks.Metadata(*member),
		UserData: userData, ConfigDrive: template.ConfigDrive,
	}
	if volume := template.BootVolume; volume != nil {
		server.BootVolume = &nova.BootVolume{SizeGiB: int(volume.SizeGiB), Type: volume.Type}
	}
	if member.ServerID, err = p.nova.CreateServer(ctx, server); err != nil {
		return noteUnknownOutcome(member, err)
	}
	member.Phase, member.Message, member.Addresses = v1alpha1.Building, "", network.AllAddresses()
	p.event(corev1.EventTypeNormal, "CreatedServer",
		fmt.Sprintf("Created server %s (%s)", member.Name, member.ServerID))
	return nil
}
