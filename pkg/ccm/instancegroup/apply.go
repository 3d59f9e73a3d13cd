package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

// sideBySide is how many members are worked on at once.
const sideBySide = 5

// pass applies one plan. It records what it makes in the plan's status.
type pass struct {
	*Engine
	plan.Plan
	group    *v1alpha1.InstanceGroup
	marks    plan.Marks
	ids      resolved
	userData config.Secret

	drain func(ctx context.Context, node string) error
	// save stores the status, and fails if the group has changed since it was read.
	save   func(ctx context.Context) error
	notify func(reason, message string)

	wrote atomic.Bool
}

// apply runs each member's steps. One member's trouble never stops another.
func (p *pass) apply(ctx context.Context) error {
	shared := p.run(ctx, &v1alpha1.Member{}, func(step plan.Step) bool { return step.Action == plan.CreateServerGroup })
	if shared != nil {
		p.Steps = slices.DeleteFunc(p.Steps, plan.Step.Creates)
	}
	errs := make([]error, len(p.Status.Members))
	p.eachMember(func(i int, member *v1alpha1.Member) {
		errs[i] = p.run(ctx, member, func(step plan.Step) bool { return step.Action != plan.CreateServer })
	})
	journal := p.createServers(ctx, errs)
	for i, err := range errs {
		if err != nil {
			p.Status.Members[i].Message = err.Error()
			errs[i] = fmt.Errorf("%s: %w", p.Status.Members[i].Name, err)
		}
	}
	cleanup := p.run(ctx, &v1alpha1.Member{}, func(step plan.Step) bool {
		return step.Action == plan.DeleteServerGroup
	})
	return worst(append(errs, shared, journal, cleanup))
}

// createServers first notes each create in the status: Nova takes no idempotency key, and a
// successor must know that a server may be about to appear.
func (p *pass) createServers(ctx context.Context, errs []error) error {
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

func (p *pass) eachMember(work func(int, *v1alpha1.Member)) {
	var workers errgroup.Group
	workers.SetLimit(sideBySide)
	for i := range p.Status.Members {
		workers.Go(func() error {
			work(i, &p.Status.Members[i])
			return nil
		})
	}
	_ = workers.Wait()
}

// worst picks the error to report: a real failure before a wait.
func worst(errs []error) error {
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

func (p *pass) run(ctx context.Context, member *v1alpha1.Member, wanted func(plan.Step) bool) error {
	for _, step := range p.Steps {
		if step.Member != member.Name || !wanted(step) {
			continue
		}
		if err := p.step(ctx, member, step); err != nil {
			return fmt.Errorf("%s: %w", step, err)
		}
		if step.Action != plan.DrainNode {
			p.wrote.Store(true)
			klog.FromContext(ctx).V(2).Info("Applied a step", "step", step.String())
		}
	}
	return nil
}

func (p *pass) step(ctx context.Context, member *v1alpha1.Member, step plan.Step) error {
	switch step.Action {
	case plan.CreateServerGroup:
		return p.createServerGroup(ctx, step.Name)
	case plan.DeleteServerGroup:
		p.fresh = slices.DeleteFunc(p.fresh, func(g freshServerGroup) bool { return g.ID == step.ID })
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
	case plan.DrainNode:
		return p.drain(ctx, step.Name)
	case plan.DeleteServer:
		err := p.nova.DeleteServer(ctx, step.ID)
		if err == nil {
			p.notify("DeletingServer", fmt.Sprintf("Deleting server %s (%s)", step.Name, step.ID))
		}
		return openstack.IgnoreNotFound(err)
	}
	return errors.ErrUnsupported
}

func (p *pass) createServerGroup(ctx context.Context, name string) error {
	group, err := p.nova.CreateServerGroup(ctx, name, plan.Policy(p.group))
	if err != nil {
		return err
	}
	now := time.Now()
	p.fresh = slices.DeleteFunc(p.fresh, func(g freshServerGroup) bool { return now.After(g.until) })
	p.ServerGroupID, p.fresh = group.ID, append(p.fresh, freshServerGroup{group, now.Add(plan.ConfirmWithin)})
	return nil
}

// noteDoubt holds back the member's next create if this one may have taken effect.
func noteDoubt(member *v1alpha1.Member, err error) error {
	if kind := openstack.KindOf(err); kind == openstack.Unavailable || kind == openstack.Unknown {
		member.UnconfirmedSince = new(metav1.Now())
	}
	return err
}

func (p *pass) createPort(ctx context.Context, member *v1alpha1.Member, step plan.Step) error {
	port, err := p.neutron.CreatePort(ctx, neutron.NewPort{
		Name: step.Name, Description: p.marks.PortDescription(),
		NetworkID: p.ids.networkIDs[step.Network], SecurityGroups: p.ids.securityGroupIDs,
	})
	if err != nil {
		return noteDoubt(member, err)
	}
	network := p.Networks[member.Name]
	for len(network.Ports) <= step.Network {
		network.Ports, member.PortIDs = append(network.Ports, neutron.Port{}), append(member.PortIDs, "")
	}
	network.Ports[step.Network], member.PortIDs[step.Network] = port, port.ID
	return p.neutron.SetTags(ctx, neutron.Ports(), port.ID, p.marks.Tags(member.Name))
}

// addTags leaves the tags that others have added.
func (p *pass) addTags(ctx context.Context, kind neutron.Resource, step plan.Step) error {
	for _, tag := range step.Tags {
		if err := p.neutron.AddTag(ctx, kind, step.ID, tag); err != nil {
			return err
		}
	}
	return nil
}

var errNoTarget = errors.New("the first port has no fixed IPv4 address for a floating IP")

func (p *pass) createFloatingIP(ctx context.Context, member *v1alpha1.Member) error {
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
		return noteDoubt(member, err)
	}
	network.FloatingIP, member.FloatingIPID = ip, ip.ID
	return p.neutron.SetTags(ctx, neutron.FloatingIPs(), ip.ID, p.marks.Tags(member.Name))
}

func (p *pass) bindFloatingIP(ctx context.Context, member *v1alpha1.Member) error {
	network := p.Networks[member.Name]
	portID, address := network.Target()
	if portID == "" {
		return errNoTarget
	}
	_, err := p.neutron.UpdateFloatingIP(ctx, network.FloatingIP.ID, neutron.AnyRevision,
		neutron.FloatingIPChange{PortID: portID, FixedAddress: address, QoSPolicyID: network.FloatingIP.QoSPolicyID})
	return err
}

func (p *pass) createServer(ctx context.Context, member *v1alpha1.Member) error {
	network, template := p.Networks[member.Name], p.group.Spec.Template
	userData, err := plan.UserData(p.userData, p.group.Name, *member, *network)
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
		return noteDoubt(member, err)
	}
	member.Phase, member.Message, member.Addresses = v1alpha1.Building, "", network.AllAddresses()
	p.notify("CreatedServer", fmt.Sprintf("Created server %s (%s)", member.Name, member.ServerID))
	return nil
}
