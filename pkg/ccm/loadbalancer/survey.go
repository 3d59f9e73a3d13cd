package loadbalancer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

const (
	// rotationAge is how long updated_at alone may vouch for a load balancer. Each survey has
	// at most one of the older ones read in depth.
	rotationAge = 30 * time.Minute
	// manyServices is where three lists of the whole project cost less than lists for each.
	manyServices  = 2
	readersAtOnce = 8
)

// settlement is what was true when a pass found nothing to do. While the survey's few lists
// show the same, the Service needs no look.
type settlement struct {
	at time.Time
	// loadBalancerID is empty for a Service that is too invalid to have one.
	loadBalancerID string
	outline        outline
	trusted        bool
	// borrowed load balancers lack our cluster's tag, so only a list of the project shows them.
	borrowed       bool
	frozen         bool
	needsEndpoints bool
	// unenforced is set when nothing new was exposed because the groups could not enforce the ranges.
	unenforced bool
	// unplaced are the Nodes whose port was not found, and so has no security group of ours.
	unplaced []model.Backend
	// named is load-balancer-id as it should now be. The other two are nil if nothing is published.
	named       string
	annotations map[string]string
	status      *v1.LoadBalancerStatus
}

// outline is what the lists tell of a load balancer.
type outline struct {
	status                          octavia.Status
	updatedAt                       int64
	floatingID, floatingDescription string
}

func outlineOf(lb *model.Balancer) outline {
	seen := outline{status: lb.Status, updatedAt: lb.UpdatedAt.Unix()}
	if lb.Floating != nil {
		seen.floatingID, seen.floatingDescription = lb.Floating.ID, lb.Floating.Description
	}
	return seen
}

func (p *pass) settle() {
	settled := settlement{
		at: p.began, frozen: p.invalid != nil, named: p.service.Annotations[annotation.LoadBalancerID],
		annotations: p.result.Annotations, status: p.result.Status, needsEndpoints: p.result.NeedsEndpoints,
	}
	settled.unenforced = p.want.Sealed && !p.groups.EnforcesRanges
	for _, backend := range p.inputs.Backends {
		if backend.PortID == "" {
			settled.unplaced = append(settled.unplaced, backend)
		}
	}
	if lb := p.have.Target; lb != nil {
		settled.loadBalancerID, settled.outline = lb.ID, outlineOf(lb)
		settled.trusted = p.untilTrusted(lb.LoadBalancer) <= 0 && len(p.borrowedPools) == 0 && !p.listsMayLag()
		settled.borrowed = !slices.Contains(lb.Tags, p.options.Cluster.Tag())
		if lb.Status == octavia.Active {
			p.memory.rebuilds = backoff{}
		}
	}
	if p.result.Status != nil {
		settled.named = settled.loadBalancerID
	}
	p.memory.settled, p.memory.attempts, p.memory.undo, p.memory.busySince = &settled, nil, nil, time.Time{}
}

// follows reports whether the inputs that mattered are still the same.
func (s *settlement) follows(then, now fingerprint) bool {
	return then.service == now.service && then.nodes == now.nodes && (then.ready == now.ready || !s.needsEndpoints)
}

// published reports whether the Service still shows what was written back to it.
func (s *settlement) published(service *v1.Service) bool {
	for key, value := range s.annotations {
		if service.Annotations[key] != value {
			return false
		}
	}
	return service.Annotations[annotation.LoadBalancerID] == s.named &&
		(s.status == nil || equality.Semantic.DeepEqual(*s.status, service.Status.LoadBalancer))
}

// survey is one cheap look at all Services.
type survey struct {
	*Engine
	began time.Time
	lists *snapshot
	// known were settled at their last pass; fresh have had none since the engine was made.
	known []knownService
	fresh []*pass

	mutex    sync.Mutex
	suspects []types.UID
}

type knownService struct {
	service *v1.Service
	nodes   []*v1.Node
	*memory
}

// Survey returns the Services that need Ensure, and writes nothing. In a settled cluster it
// costs a few lists. Services that the engine has not seen yet are checked in depth from shared
// lists, so a restart needs no Ensure for those that are right. On an error, the Services
// returned need Ensure all the same, and nothing is known of the others.
func (e *Engine) Survey(ctx context.Context, requests []Request) ([]types.UID, error) {
	s := survey{Engine: e, began: time.Now()}
	for _, request := range requests {
		service := request.Service
		switch last := e.memories.peek(service.UID); {
		case last == nil && service.Annotations[annotation.LoadBalancerID] != "":
			s.fresh = append(s.fresh, e.newPass(request))
		case last != nil && last.settled != nil && last.settled.follows(last.inputs, e.fingerprint(request)) &&
			last.settled.published(service):
			s.known = append(s.known, knownService{service, request.Nodes, last})
		default:
			s.suspect(service)
		}
	}
	if len(s.known)+len(s.fresh) == 0 {
		return s.suspects, nil
	}
	err := s.run(ctx)
	slices.Sort(s.suspects)
	return slices.Compact(s.suspects), err
}

func (s *survey) suspect(service *v1.Service) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.suspects = append(s.suspects, service.UID)
}

func (s *survey) run(ctx context.Context) error {
	if err := s.list(ctx); err != nil {
		return err
	}
	s.compareKnown()
	if err := s.lookForPorts(ctx); err != nil {
		return err
	}
	if err := s.eachFresh(ctx, (*pass).resolve); err != nil {
		return err
	}
	if err := s.compareGroups(ctx); err != nil {
		return err
	}
	return s.eachFresh(ctx, (*pass).confirm)
}

func (s *survey) list(ctx context.Context) error {
	filter := octavia.Filter{Tag: s.options.Cluster.Tag()}
	var ids []string
	for _, known := range s.known {
		ids = append(ids, known.settled.loadBalancerID)
		if known.settled.borrowed {
			filter.Tag = ""
		}
	}
	for _, p := range s.fresh {
		ids, filter.Tag = append(ids, p.settings.LoadBalancerID), ""
	}
	all, err := s.octavia.LoadBalancers(ctx, filter)
	if err != nil {
		return err
	}
	s.lists = newSnapshot(live{s.Engine}, all)
	if err := s.lists.readFloatingIPs(ctx, ids); err != nil || len(s.fresh) < manyServices {
		return err
	}
	return s.lists.readChildren(ctx)
}

func (s *survey) compareKnown() {
	var oldest *knownService
	for _, known := range s.known {
		if !s.unchanged(known) {
			s.suspect(known.service)
		} else if oldest == nil || known.settled.at.Before(oldest.settled.at) {
			oldest = &known
		}
	}
	if oldest != nil && time.Since(oldest.settled.at) > rotationAge {
		s.suspect(oldest.service)
	}
}

func (s *survey) unchanged(known knownService) bool {
	settled := known.settled
	for _, lb := range s.lists.byTag[model.Identify(known.service, s.options.Cluster).Owner.Tag()] {
		if lb.ID != settled.loadBalancerID && !settled.frozen {
			return false
		}
	}
	if settled.loadBalancerID == "" {
		return true
	}
	lb := model.Balancer{LoadBalancer: s.lists.byID[settled.loadBalancerID]}
	for _, ip := range s.lists.byPort[lb.VIPPortID] {
		if lb.Floating == nil || ip.ID == settled.outline.floatingID {
			lb.Floating = &ip
		}
	}
	return settled.trusted && outlineOf(&lb) == settled.outline
}

// lookForPorts notices a Node's port that a lagging list had hidden. A Node that gets its
// provider ID later changes the inputs, and needs no help.
func (s *survey) lookForPorts(ctx context.Context) error {
	var nodes []*v1.Node
	asked := map[string]bool{}
	for _, known := range s.known {
		for _, backend := range known.settled.unplaced {
			if !asked[backend.Node] {
				asked[backend.Node] = true
				if i := slices.IndexFunc(known.nodes,
					func(node *v1.Node) bool {
						return node.Name == backend.Node && node.Spec.ProviderID != ""
					}); i >= 0 {
					nodes = append(nodes, known.nodes[i])
				}
			}
		}
	}
	if len(nodes) == 0 {
		return nil
	}
	ports, err := s.options.Inventory.NodePorts(ctx, nodes, missingPortAge)
	placed := func(backend model.Backend) bool {
		return slices.ContainsFunc(ports[backend.Node], func(port neutron.Port) bool {
			return slices.ContainsFunc(port.FixedIPs, func(ip neutron.FixedIP) bool {
				return ip.Address == backend.Address.String()
			})
		})
	}
	for _, known := range s.known {
		if slices.ContainsFunc(known.settled.unplaced, placed) {
			s.suspect(known.service)
		}
	}
	return err
}

// errSuspect means that the shared lists cannot show a Service to be settled.
var errSuspect = errors.New("the Service needs a look of its own")

// eachFresh takes the fresh Services through one stage. One that fails it is left to Ensure,
// which reads afresh and reports the cause.
func (s *survey) eachFresh(ctx context.Context, stage func(*pass, context.Context) error) error {
	var group errgroup.Group
	group.SetLimit(readersAtOnce)
	for i, p := range s.fresh {
		group.Go(func() error {
			p.source, p.began = s.lists, s.began
			if err := stage(p, ctx); err != nil {
				s.suspect(p.service)
				s.fresh[i] = nil
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	s.fresh = slices.DeleteFunc(s.fresh, func(p *pass) bool { return p == nil })
	return err
}

func (s *survey) compareGroups(ctx context.Context) error {
	known := slices.DeleteFunc(slices.Clone(s.known), func(known knownService) bool { return known.access == nil })
	fresh := slices.DeleteFunc(slices.Clone(s.fresh), func(p *pass) bool { return p.access == nil })
	var all []model.Access
	for _, service := range known {
		all = append(all, *service.access)
	}
	for _, p := range fresh {
		all = append(all, *p.access)
	}
	plans, err := s.firewall.Survey(ctx, all)
	if err != nil {
		return err
	}
	for i, service := range known {
		enforcedNow := service.settled.unenforced && plans[i].EnforcesRanges
		if !service.settled.frozen && (enforcedNow || len(plans[i].Open)+len(plans[i].Narrow)+len(plans[i].Close) > 0) {
			s.suspect(service.service)
		}
	}
	for i, p := range fresh {
		p.groups = plans[len(known)+i]
	}
	return nil
}

// confirm remembers a Service as settled if its plan is empty and there is nothing to tell.
func (p *pass) confirm(ctx context.Context) error {
	// A large cluster's members must not all be in memory at once.
	defer func() { p.have, p.want.Listeners = model.Observed{}, nil }()
	lb := p.have.Target
	if lb == nil || lb.Status != octavia.Active || !lb.Claim.Marked {
		return errSuspect
	}
	if err := p.decide(ctx); err != nil {
		return err
	}
	p.notify(p.plan.Notices...)
	if len(p.steps()) > 0 || !p.plan.Serves || p.complaint() != nil || len(p.result.Notices) > 0 ||
		p.result.NeedsEndpoints {
		return errSuspect
	}
	p.publish()
	p.settle()
	if !p.memory.settled.published(p.service) {
		return errSuspect
	}
	p.memory.access = p.access
	p.memories.store(p.service.UID, p.memory, true)
	return nil
}
