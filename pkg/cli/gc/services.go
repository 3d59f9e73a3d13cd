package gc

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

// The kinds of resource that Services have.
const (
	kindBalancer    = "load balancer"
	kindListener    = "listener"
	kindFloatingIP  = "floating IP"
	kindGroup       = "security group"
	kindRule        = "security group rule"
	kindCertificate = "certificate"
)

// ownerInDescription finds a Service's namespace and name just before or after the usual words.
var ownerInDescription = regexp.MustCompile(`([a-z0-9-]+)/([a-z0-9-]+) `)

// departed returns a stand-in for each Service that has marks in the cloud and is gone. The load
// balancer engine deletes for it as for any other Service.
func (v *scan) departed() []loadbalancer.Service {
	var services []loadbalancer.Service
	byUID := map[string]*v1.Service{}
	add := func(owner ownership.Owner) *v1.Service {
		if byUID[owner.UID] == nil {
			byUID[owner.UID] = &v1.Service{ObjectMeta: metav1.ObjectMeta{
				UID: types.UID(owner.UID), Namespace: owner.Namespace, Name: owner.Name,
				Annotations: map[string]string{},
			}}
			services = append(services, loadbalancer.Service{Object: byUID[owner.UID], Deleting: true})
		}
		return byUID[owner.UID]
	}
	for _, lb := range v.cloud.balancers {
		for _, user := range ownership.Owners(lb.Tags, ownership.Service) {
			if v.usedByThisCluster(lb, user) && !v.live.uids.Has(user.UID) {
				add(user).Annotations[annotation.LoadBalancerID] = lb.ID
			}
		}
	}
	for _, group := range v.cloud.securityGroups {
		if owner, gone := v.departedOwner(group.Description); gone {
			// A long name is cut in a description, and the engine finds the group by its own name.
			owner.Namespace, owner.Name, _ = strings.Cut(strings.TrimPrefix(group.Name,
				model.GroupPrefix+owner.UID+"-"), "-")
			add(owner)
			continue
		}
		for _, rule := range group.Rules {
			if owner, gone := v.departedOwner(rule.Description); gone {
				service := add(owner)
				record := model.RecordOf(service)
				record.Format, record.NodeGroups = model.Format,
					sets.List(sets.New(record.NodeGroups...).Insert(group.ID))
				record.Certificates = len(v.cloud.uploads) > 0
				service.Annotations[annotation.State] = record.Encode()
			}
		}
	}
	for _, ip := range v.cloud.floatingIPs {
		if owner, gone := v.departedOwner(ip.Description); gone {
			add(owner)
		}
	}
	for _, upload := range v.cloud.uploads {
		// The name is the Secret's, not the Service's.
		if owner, gone := v.departedOwner(upload.Name); gone {
			add(ownership.Owner{UID: owner.UID})
		}
	}
	return services
}

// units divides the stand-ins as the engine wants them. One points at a single load balancer, but has two
// during a replacement, and so belongs with the users of both.
func (v *scan) units(departed []loadbalancer.Service) [][]loadbalancer.Service {
	units := loadbalancer.Groups(departed)
	for _, lb := range v.cloud.balancers {
		users, first := ownership.Owners(lb.Tags, ownership.Service), -1
		uses := func(s loadbalancer.Service) bool {
			return slices.ContainsFunc(users, func(o ownership.Owner) bool { return o.UID == string(s.Object.UID) })
		}
		for i, unit := range units {
			switch {
			case !slices.ContainsFunc(unit, uses):
			case first < 0:
				first = i
			default:
				units[first], units[i] = append(units[first], unit...), nil
			}
		}
	}
	return slices.DeleteFunc(units, func(unit []loadbalancer.Service) bool { return unit == nil })
}

// usedByThisCluster tells this cluster's Services from another's that share the load balancer.
func (v *scan) usedByThisCluster(lb octavia.LoadBalancer, user ownership.Owner) bool {
	cluster := ownership.Cluster{ID: v.scope.ClusterID}.Tag()
	return slices.Contains(lb.Tags, cluster) && slices.Contains(ownership.Values(lb.Tags, model.OwnerKey), user.UID) ||
		slices.ContainsFunc(v.cloud.listeners, func(l octavia.Listener) bool {
			return l.LoadBalancers.Has(lb.ID) && slices.Contains(l.Tags, user.Tag()) && slices.Contains(l.Tags, cluster)
		})
}

func (v *scan) departedOwner(description string) (ownership.Owner, bool) {
	stamp, stamped := ownership.ParseStamp(description)
	owner := ownership.Owner{Kind: ownership.Service, UID: stamp.UID}
	if match := ownerInDescription.FindStringSubmatch(description); match != nil {
		owner.Namespace, owner.Name = match[1], match[2]
	}
	return owner, stamped && stamp.Kind == ownership.Service && stamp.ClusterID == v.scope.ClusterID &&
		!v.live.uids.Has(stamp.UID)
}

// services adds what the engine would delete for the departed Services, and what it would leave.
func (v *scan) services(ctx context.Context) error {
	cluster := ownership.Cluster{ID: v.scope.ClusterID, Name: v.installed.Cluster.Name}
	if v.scope.ClusterID != v.installed.Cluster.ID {
		cluster.Name = cmp.Or(v.cloud.clusterNames()[cluster.ID], cluster.Name)
	}
	departed, gone := v.departed(), sets.New[string]()
	for _, service := range departed {
		gone.Insert(string(service.Object.UID))
	}
	options := v.installed.EngineOptions(v.live.services)
	options.Cluster, options.TLSSecrets = cluster, len(v.cloud.uploads) > 0
	// Whoever else uses a load balancer may be another cluster's Service.
	options.ServiceIsLive = func(uid string) bool { return !gone.Has(uid) }
	engine, applied := loadbalancer.New(options), sets.New[deletion]()
	for _, group := range v.units(departed) {
		c := &cleanup{engine: engine, services: group, planned: sets.New[deletion](), applied: applied}
		for i, preview := range engine.Plan(ctx, loadbalancer.Input{Services: group, Trigger: model.Continue}) {
			if preview.Err != nil {
				return preview.Err
			}
			for _, step := range preview.Steps {
				c.planned.Insert(deletionOf(step))
			}
			c.waiting = cmp.Or(c.waiting, preview.Waiting)
			c.owners = append(c.owners, model.Identify(group[i].Object, cluster).Owner)
		}
		if err := v.addOrphans(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

// addOrphans keeps all that the Services had if any of it must stay, since the rest serves that.
func (v *scan) addOrphans(ctx context.Context, c *cleanup) error {
	var orphans []Orphan
	var keepAll string
	add := func(orphan Orphan, step deletion, protected, otherwise string) {
		if orphan.deletion = step; !c.planned.Has(step) {
			orphan.Kept = cmp.Or(orphan.Kept, otherwise)
		} else {
			keepAll = cmp.Or(keepAll, protected)
		}
		orphans = append(orphans, orphan)
	}
	v.octaviaOrphans(c, add)
	v.neutronOrphans(c, add)
	if err := v.certificateOrphans(ctx, c, add); err != nil {
		return err
	}
	if len(c.planned) == 0 && c.waiting != "" {
		keepAll = "waiting for " + c.waiting
	}
	for _, orphan := range orphans {
		if len(c.planned) == 0 {
			orphan.Kept = cmp.Or(keepAll, orphan.Kept)
		}
		orphan.Kept, orphan.cleanup = cmp.Or(orphan.Kept, keepAll), c
		v.add(orphan)
	}
	return nil
}

// orphanAdder takes the step that would delete the orphan, why that must not be done, if so, and why
// the orphan stays if the engine plans no such step.
type orphanAdder func(orphan Orphan, step deletion, protected, otherwise string)

func (v *scan) octaviaOrphans(c *cleanup, add orphanAdder) {
	for _, lb := range v.cloud.balancers {
		owner, used := c.ownerAmong(func(o ownership.Owner) bool { return slices.Contains(lb.Tags, o.Tag()) })
		if !used {
			continue
		}
		othersUse := slices.ContainsFunc(ownership.Owners(lb.Tags, ownership.Service), func(o ownership.Owner) bool {
			return !slices.Contains(c.owners, o)
		})
		if !othersUse && len(ownership.Values(lb.Tags, model.OwnerKey)) > 0 {
			add(Orphan{Kind: kindBalancer, ID: lb.ID, Name: lb.Name, Owner: owner.String(), Created: lb.CreatedAt.Time},
				deletionOfBalancer(lb.ID), v.protects(lb), "it has listeners that this cluster did not make")
		}
		if c.planned.Has(deletionOfBalancer(lb.ID)) {
			continue
		}
		for _, listener := range v.cloud.listeners {
			owner, ours := c.ownerAmong(func(o ownership.Owner) bool { return slices.Contains(listener.Tags, o.Tag()) })
			if !ours || !listener.LoadBalancers.Has(lb.ID) {
				continue
			}
			// Any write to a child moves the load balancer's time, so no listener is younger than that.
			protected := cmp.Or(v.live.successor(owner),
				v.tooYoung(openstack.LoadBalancer, cmp.Or(lb.UpdatedAt, lb.CreatedAt).Time))
			name := fmt.Sprintf("%s:%d on %s", listener.Protocol, listener.Port, lb.Name)
			add(Orphan{Kind: kindListener, ID: listener.ID, Name: name, Owner: owner.String()},
				deletion{model.DeleteListener, lb.ID, model.SlotOf(listener).String()},
				protected, "its load balancer is "+string(lb.Status))
		}
	}
}

// protects says why a load balancer must stay though its Services are gone, or is "".
func (v *scan) protects(lb octavia.LoadBalancer) string {
	names := []string{lb.ID, lb.VIPPortID}
	for _, address := range lb.VIPs() {
		names = append(names, address.String())
	}
	for _, ip := range v.cloud.floatingIPs {
		if ip.PortID != "" && ip.PortID == lb.VIPPortID {
			names = append(names, ip.Address)
		}
	}
	return cmp.Or(v.live.naming(names...), v.tooYoung(openstack.LoadBalancer, lb.CreatedAt.Time))
}

// protectsAddress says why a floating IP must stay though its owner is gone, or is "".
func (v *scan) protectsAddress(ip neutron.FloatingIP) string {
	return cmp.Or(v.live.naming(ip.Address, ip.ID), v.tooYoung(openstack.Network, ip.CreatedAt.Time))
}

func (v *scan) neutronOrphans(c *cleanup, add orphanAdder) {
	owned := func(description string) (ownership.Owner, bool) {
		return c.ownerAmong(func(o ownership.Owner) bool { return o.Owns(description) })
	}
	for _, ip := range v.cloud.floatingIPs {
		owner, ours := owned(ip.Description)
		if !ours && !c.planned.Has(deletionOfAddress(ip.Address)) {
			continue
		}
		stays := "bound to port " + ip.PortID
		if ownership.Kept(ip.Description) {
			stays = "its Service asked to keep it"
		}
		add(Orphan{
			Kind: kindFloatingIP, ID: ip.ID, Name: ip.Address, Owner: owner.String(), Created: ip.CreatedAt.Time,
		}, deletionOfAddress(ip.Address), v.protectsAddress(ip), stays)
	}
	const waits = "its load balancer must go first"
	for _, group := range v.cloud.securityGroups {
		if owner, ours := owned(group.Description); ours {
			add(Orphan{
				Kind: kindGroup, ID: group.ID, Name: group.Name, Owner: owner.String(), Created: group.CreatedAt.Time,
			}, deletion{op: model.DeleteGroup, target: group.ID},
				cmp.Or(v.live.naming(group.ID), v.tooYoung(openstack.Network, group.CreatedAt.Time)), waits)
			continue
		}
		for _, rule := range group.Rules {
			ruleStays := waits
			if strings.HasPrefix(rule.Description, model.PodRule) && c.waiting == "" {
				ruleStays = "another Service's pods have the same target port"
			}
			if owner, ours := owned(rule.Description); ours {
				// Neutron refuses a duplicate, so a new Service on the same port relies on the old rule.
				add(Orphan{
					Kind: kindRule, ID: rule.ID, Name: fmt.Sprintf("%s:%d in %s",
						rule.Protocol, rule.PortMin, group.Name),
					Owner: owner.String(), Created: rule.CreatedAt.Time,
					Kept: v.live.usingPorts(rule.PortMin, rule.PortMax),
				}, deletion{op: model.DeleteRule, target: rule.ID},
					v.tooYoung(openstack.Network, rule.CreatedAt.Time), ruleStays)
			}
		}
	}
}
