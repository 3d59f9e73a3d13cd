package observe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cloud-provider/service/helpers"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// balancer is Octavia's answer about one ID.
type balancer struct {
	octavia.LoadBalancer
	exists bool
	// forbidden is the 403 that Octavia gives for another project's load balancer.
	forbidden error
}

// changed is the time of the last write to the load balancer or a child, by the cloud's clock.
func changed(lb octavia.LoadBalancer) time.Time { return cmp.Or(lb.UpdatedAt, lb.CreatedAt).Time }

func (o *Observer) cloudNow() time.Time { return time.Now().Add(o.api.Skew(openstack.LoadBalancer)) }

func (o *Observer) getBalancer(ctx context.Context, id string) (balancer, error) {
	identity, err := o.api.Identity(ctx)
	if err != nil {
		return balancer{}, err
	}
	lb, exists, err := o.octavia.LoadBalancer(ctx, id)
	if err != nil {
		err = fmt.Errorf("read load balancer %s: %w", id, err)
	}
	if openstack.KindOf(err) == openstack.Forbidden {
		return balancer{forbidden: err}, nil
	}
	return balancer{LoadBalancer: lb, exists: exists && lb.ProjectID == identity.ProjectID}, err
}

// listBalancers lists those that this cluster made.
func (o *Observer) listBalancers(ctx context.Context) ([]balancer, error) {
	listed, err := o.octavia.LoadBalancers(ctx, octavia.Filter{Tag: o.settings.Load().cluster.Tag()})
	all := make([]balancer, len(listed))
	for i, lb := range listed {
		all[i] = balancer{LoadBalancer: lb, exists: true}
	}
	return all, err
}

// wholeCluster, as one of the keys, makes readBalancers list the cluster's load balancers.
const wholeCluster = ""

// readBalancers reads by ID whatever a list lacks, since a list may lag and never proves absence.
func (o *Observer) readBalancers(ctx context.Context, ids []string) (map[string]balancer, error) {
	all := map[string]balancer{}
	if slices.Contains(ids, wholeCluster) {
		listed, err := o.listBalancers(ctx)
		if err != nil {
			return nil, err
		}
		for _, lb := range listed {
			all[lb.ID] = lb
			o.noteUsers(lb.LoadBalancer)
		}
	}
	for _, id := range ids {
		if _, listed := all[id]; !listed && id != wholeCluster {
			lb, err := o.getBalancer(ctx, id)
			if err != nil {
				return nil, err
			}
			all[id] = lb
		}
	}
	return all, nil
}

func (o *Observer) noteUsers(lb octavia.LoadBalancer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, user := range ownership.Owners(lb.Tags, ownership.Service) {
		if k, tracked := o.services[user.UID]; tracked && !k.balancers.Has(lb.ID) {
			k.balancers = k.balancers.Clone().Insert(lb.ID)
			o.services[user.UID] = k
		}
	}
}

// findAll serves every Service from one list.
func (r *reader) findAll(ctx context.Context) error {
	ids := sets.New(wholeCluster)
	for _, service := range r.request.Services {
		r.learn(service.Owner.UID, func(k *known) { ids.Insert(k.balancers.UnsortedList()...) })
		ids.Insert(service.Settings.LoadBalancerID)
	}
	if _, err := r.balancers.GetAll(ctx, sets.List(ids), 0); err != nil {
		return err
	}
	shared := map[string]*model.Balancer{}
	for _, service := range r.request.Services {
		r.learn(service.Owner.UID, func(k *known) { k.searched = r.began })
		found := &model.Found{Named: service.Settings.LoadBalancerID}
		r.seen.Services[service.Owner.UID] = found
		if err := r.findByID(ctx, service, editAge, shared); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) findEach(ctx context.Context) error {
	shared := map[string]*model.Balancer{}
	for _, service := range r.request.Services {
		found := &model.Found{Named: service.Settings.LoadBalancerID}
		r.seen.Services[service.Owner.UID] = found
		r.noteUnknownOutcomes(service, found)
		if err := r.find(ctx, service, shared); err != nil {
			return err
		}
	}
	return nil
}

// noteUnknownOutcomes comes before any list, since an expectation that ends during a slow list still applies to it.
func (r *reader) noteUnknownOutcomes(service *model.Service, found *model.Found) {
	uid := service.Owner.UID
	for _, key := range []create{
		{model.LoadBalancers, uid}, {model.FloatingIPs, uid}, {model.SecurityGroups, model.GroupName(service.Owner)},
		{model.Secrets, uid},
	} {
		if expected := r.creates.Get(key); expected.OutcomeUnknown() && expected.Expires.After(found.Unanswered) {
			found.Unanswered = expected.Expires
		}
	}
	created := service.Object.CreationTimestamp
	inherited := !created.IsZero() && !created.After(r.started)
	record := service.Record
	// Format 1 does not say whether the cloud has ever matched.
	unfinished := record.Format != 1 && record.Applied.Settings == ""
	uploads := len(service.Secrets) > 0 || record.Certificates
	r.learn(uid, func(k *known) {
		k.halfMade = k.halfMade || inherited && (unfinished || uploads)
		k.readEarly = inherited && !r.creates.Inherited().Expires.IsZero()
		if !r.request.DryRun && (k.halfMade || inherited && service.Deleting) {
			found.Inherited = r.creates.Inherited().Expires
		}
		if k.outcomeUnknown {
			k.searched = time.Time{}
		}
		k.outcomeUnknown = !found.Unanswered.IsZero() || !found.Inherited.IsZero()
	})
}

func (r *reader) find(ctx context.Context, service *model.Service, shared map[string]*model.Balancer) error {
	found, uid := r.found(service), service.Owner.UID
	if id := r.creates.Get(create{model.LoadBalancers, uid}).ID; id != "" {
		r.learn(uid, func(k *known) { k.balancers = k.balancers.Clone().Insert(id) })
	}
	if err := r.findByID(ctx, service, r.maxAge, shared); err != nil || service.Paused {
		return err
	}
	if r.isUntouched(service) {
		r.learn(uid, func(k *known) { k.searched = r.began })
	} else if r.mustSearch(service) {
		listed, err := r.octavia.LoadBalancers(ctx, octavia.Filter{Tag: service.Owner.Tag()})
		if err != nil {
			return err
		}
		r.learn(uid, func(k *known) { k.searched = r.began })
		for _, lb := range listed {
			r.noteUsers(lb)
		}
		if err := r.findByID(ctx, service, r.maxAge, shared); err != nil {
			return err
		}
	}
	if found.Err != nil {
		return nil
	}
	if record := service.Record; found.NamedMissing && record.Guest && record.LoadBalancerID == found.Named {
		if err := r.followOwner(ctx, service, shared); err != nil {
			return err
		}
	}
	if len(found.Balancers) == 0 && !service.Record.Exists() &&
		(len(service.Record.Addresses) > 0 || len(service.Object.Status.LoadBalancer.Ingress) > 0) {
		return r.findByName(ctx, service, shared)
	}
	return nil
}

// isUntouched reports whether nothing can carry the Service's mark yet. It is younger than this process,
// which has not looked at it before, and it lacks the finalizer that comes before any create.
func (r *reader) isUntouched(service *model.Service) bool {
	return service.Object.CreationTimestamp.After(r.started) && !r.knownOf(service.Owner.UID).observed &&
		!helpers.HasLBFinalizer(service.Object) && !service.Deleting && len(service.Record.Addresses) == 0
}

// mustSearch reports whether to list by the Service's mark. A job that has found its load balancer does
// not search again however long it takes, or a slow cloud would be asked more than a quick one.
func (r *reader) mustSearch(service *model.Service) bool {
	searched, continues := r.knownOf(service.Owner.UID).searched, r.request.Trigger == model.Continue
	switch age := r.began.Sub(searched); {
	case r.request.Trigger == model.Refresh || searched.IsZero():
		return true
	case len(r.found(service).Balancers) == 0:
		return !continues || age > briefAge && !service.Deleting
	default:
		return !continues && age > editAge
	}
}

// findByID adds the load balancers that the Service names or is known to have marked. shared holds
// those that this reader has seen, with nil for one that does not exist.
func (r *reader) findByID(
	ctx context.Context, service *model.Service, maxAge time.Duration, shared map[string]*model.Balancer,
) error {
	found, uid := r.found(service), service.Owner.UID
	marked := r.knownOf(uid).balancers
	found.Balancers, found.Err = nil, nil
	for _, id := range sets.List(marked.Clone().Insert(found.Named).Delete("")) {
		age := maxAge
		if _, read := shared[id]; read {
			age = editAge
		}
		answer, err := r.balancers.Get(ctx, id, age)
		if err != nil {
			return err
		}
		// For the load balancer that serves the Service, a 403 may mean that the login is wrong.
		serves := len(service.Object.Status.LoadBalancer.Ingress) > 0 &&
			(!service.Record.Exists() || service.Record.LoadBalancerID == id)
		lb := r.share(id, answer, shared)
		if answer.forbidden != nil && (marked.Has(id) || serves) {
			found.Err = answer.forbidden
			continue
		}
		isMarked := lb != nil && slices.Contains(lb.Tags, service.Owner.Tag())
		if isMarked || lb != nil && id == found.Named {
			found.Balancers = append(found.Balancers, lb)
		}
		if id == found.Named {
			found.NamedMissing = lb == nil
		}
		r.learn(uid, func(k *known) {
			if k.balancers = k.balancers.Clone().Delete(id); isMarked {
				k.balancers.Insert(id)
			}
		})
	}
	return nil
}

// share gives all Services the same view of one load balancer.
func (r *reader) share(id string, answer balancer, shared map[string]*model.Balancer) *model.Balancer {
	if _, read := shared[id]; !read {
		if shared[id] = nil; answer.exists {
			shared[id] = &model.Balancer{
				LoadBalancer: answer.LoadBalancer, Age: r.cloudNow().Sub(changed(answer.LoadBalancer)),
			}
		} else {
			r.setChildren(id, nil)
		}
	}
	return shared[id]
}

// followOwner finds the load balancer that an owner in this cluster has rebuilt behind the
// floating IP that its guest published.
func (r *reader) followOwner(ctx context.Context, service *model.Service, shared map[string]*model.Balancer) error {
	if service.Record.FloatingIPID == "" {
		return nil
	}
	ip, err := r.getFloatingIP(ctx, service.Record.FloatingIPID)
	if err != nil || ip.PortID == "" {
		return err
	}
	all, err := r.listBalancers(ctx)
	if i := slices.IndexFunc(all, func(lb balancer) bool { return lb.VIPPortID == ip.PortID }); i >= 0 {
		r.found(service).Named = all[i].ID
		return r.findByID(ctx, service, r.maxAge, shared)
	}
	return err
}

func (r *reader) findByName(ctx context.Context, service *model.Service, shared map[string]*model.Balancer) error {
	found := r.found(service)
	found.ByName = true
	for _, name := range []string{service.Name(), service.LegacyName()} {
		named, err := r.octavia.LoadBalancers(ctx, octavia.Filter{Name: name})
		if err != nil {
			return err
		}
		for _, listed := range named {
			if lb := r.share(listed.ID, balancer{LoadBalancer: listed, exists: true}, shared); lb != nil {
				found.Balancers = append(found.Balancers, lb)
			}
		}
	}
	return nil
}

// allBalancers returns each load balancer of the active Services once.
func (r *reader) allBalancers() []*model.Balancer {
	var all []*model.Balancer
	listed := sets.New[string]()
	for _, service := range r.active() {
		for _, lb := range r.found(service).Balancers {
			if !listed.Has(lb.ID) {
				listed.Insert(lb.ID)
				all = append(all, lb)
			}
		}
	}
	return all
}

func (o *Observer) recordOctavia(write model.Write) {
	id, status := cmp.Or(write.LoadBalancerID, write.LoadBalancer), octavia.PendingUpdate
	switch write.Action.(type) {
	case model.CreateLoadBalancerAction:
		o.expect(model.LoadBalancers, write.Service, id, write)
		if status = octavia.PendingCreate; write.Err != nil {
			return
		}
		o.learn(write.Service, func(k *known) { k.balancers = k.balancers.Clone().Insert(id) })
	case model.DeleteLoadBalancerAction:
		status = octavia.PendingDelete
	}
	o.recordChildren(id, status, write)
	if write.Err != nil {
		o.balancers.Forget(id)
		return
	}
	now := o.cloudNow()
	o.balancers.Update(id, func(lb balancer) balancer {
		lb.Status, lb.UpdatedAt.Time = status, now
		return lb
	})
}
