package observe

import (
	"context"
	"slices"
	"time"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/neutron"
)

// listFloatingIPs finds none on a cloud without routers, whose Neutron has no such collection.
func (o *Observer) listFloatingIPs(ctx context.Context, filter neutron.FloatingIPFilter) ([]neutron.FloatingIP, error) {
	ips, err := o.neutron.ListFloatingIPs(ctx, filter)
	if !openstack.IsNotFound(err) {
		return ips, err
	}
	if extensions, lookup := o.neutron.Extensions(ctx); lookup != nil || slices.Contains(extensions, "router") {
		return nil, err
	}
	return nil, nil
}

func (o *Observer) readBoundIPs(ctx context.Context, portIDs []string) (map[string][]neutron.FloatingIP, error) {
	ips, err := o.listFloatingIPs(ctx, neutron.FloatingIPFilter{PortIDs: portIDs})
	byPort := map[string][]neutron.FloatingIP{}
	for _, ip := range ips {
		byPort[ip.PortID] = append(byPort[ip.PortID], ip)
	}
	return byPort, err
}

func (o *Observer) readProjectIPs(ctx context.Context) ([]neutron.FloatingIP, error) {
	identity, err := o.api.Identity(ctx)
	if err != nil {
		return nil, err
	}
	return o.listFloatingIPs(ctx, neutron.FloatingIPFilter{Filter: neutron.Filter{ProjectID: identity.ProjectID}})
}

// getFloatingIP returns zero for an ID that is not one of the project's floating IPs.
func (o *Observer) getFloatingIP(ctx context.Context, id string) (neutron.FloatingIP, error) {
	identity, err := o.api.Identity(ctx)
	if err != nil {
		return neutron.FloatingIP{}, err
	}
	ip, err := o.neutron.GetFloatingIP(ctx, id)
	if kind := openstack.KindOf(err); kind == openstack.NotFound || kind == openstack.Invalid ||
		err == nil && ip.ProjectID != identity.ProjectID {
		return neutron.FloatingIP{}, nil
	}
	return ip, err
}

// floatingIPs reads by port where that will do, which keeps the cost apart from the project's size.
func (r *reader) floatingIPs(ctx context.Context) error {
	if r.resync || !slices.ContainsFunc(r.active(), r.addressMayChange) {
		var portIDs []string
		for _, lb := range r.allBalancers() {
			if lb.VIPPortID != "" {
				portIDs = append(portIDs, lb.VIPPortID)
			}
		}
		byPort, err := r.boundIPs.GetAll(ctx, portIDs, r.maxAge)
		for _, id := range portIDs {
			r.seen.FloatingIPs = append(r.seen.FloatingIPs, byPort[id]...)
		}
		if err != nil || r.resync || !slices.ContainsFunc(r.active(), r.addressDiffers) {
			return err
		}
	}

	var ids []string
	for _, service := range r.active() {
		uid := service.Owner.UID
		r.learn(uid, func(k *known) { k.allIPs = true })
		ids = append(ids, r.creates.Get(create{model.FloatingIPs, uid}).ID)
		if id := service.Record.FloatingIPID; id != r.knownOf(uid).releasedIP {
			ids = append(ids, id)
		}
	}
	maxAge := time.Duration(0)
	if r.request.Trigger == model.Continue {
		maxAge = min(r.maxAge, briefAge)
	}
	ips, err := r.projectIPs.Get(ctx, maxAge)
	for _, id := range ids {
		// A read by ID cannot lag. A list may lack the address, or show it on a load balancer that is gone.
		if err != nil || id == "" || r.released(id) ||
			slices.ContainsFunc(ips, func(ip neutron.FloatingIP) bool { return ip.ID == id && !r.boundElsewhere(ip) }) {
			continue
		}
		ips = slices.DeleteFunc(slices.Clone(ips), func(ip neutron.FloatingIP) bool { return ip.ID == id })
		var ip neutron.FloatingIP
		if ip, err = r.getFloatingIP(ctx, id); ip.ID != "" {
			ips = append(ips, ip)
		}
	}
	r.seen.FloatingIPs = slices.DeleteFunc(slices.Clone(ips), func(ip neutron.FloatingIP) bool {
		return r.released(ip.ID)
	})
	return err
}

func (r *reader) boundElsewhere(ip neutron.FloatingIP) bool {
	return ip.PortID != "" &&
		!slices.ContainsFunc(r.allBalancers(), func(lb *model.Balancer) bool { return lb.VIPPortID == ip.PortID })
}

// releases share the store of creates, since a list lags behind them in the same way.
func release(id string) create { return create{model.FloatingIPs, "released " + id} }

func (o *Observer) released(id string) bool { return o.creates.Get(release(id)).ID != "" }

func (r *reader) addressMayChange(service *model.Service) bool {
	isNew := len(r.found(service).Balancers) == 0 && len(service.Record.Addresses) == 0 &&
		!model.AskedFloatingIP(service.Settings).IsValid()
	return service.Deleting || r.knownOf(service.Owner.UID).allIPs || service.Edited() && !isNew
}

// addressDiffers reports whether the Service's load balancer has another floating IP than it was published with.
func (r *reader) addressDiffers(service *model.Service) bool {
	balancers := r.found(service).Balancers
	if len(balancers) != 1 {
		return len(balancers) > 0 || len(service.Record.Addresses) > 0
	}
	bound := r.boundTo(balancers[0])
	if service.Settings.Internal || !balancers[0].VIP4().IsValid() {
		return len(bound) > 0 || service.Record.FloatingIPID != ""
	}
	return len(bound) != 1 || bound[0].ID != service.Record.FloatingIPID || r.lacksAskedAddress(service, bound)
}

func (r *reader) boundTo(lb *model.Balancer) (bound []neutron.FloatingIP) {
	for _, ip := range r.seen.FloatingIPs {
		if ip.PortID != "" && ip.PortID == lb.VIPPortID {
			bound = append(bound, ip)
		}
	}
	return bound
}

func (r *reader) lacksAskedAddress(service *model.Service, bound []neutron.FloatingIP) bool {
	asked := model.AskedFloatingIP(service.Settings)
	return asked.IsValid() &&
		!slices.ContainsFunc(bound, func(ip neutron.FloatingIP) bool { return ip.Address == asked.String() })
}

func (o *Observer) recordFloatingIP(write model.Write) {
	before, after := neutron.FloatingIP{}, write.FloatingIP
	switch action := write.Action.(type) {
	case model.CreateFloatingIPAction:
		o.expect(model.FloatingIPs, write.Service, after.ID, write)
		o.boundIPs.Forget(action.Spec.PortID)
		o.floatingIPsLeft.Update(func(left int) int { return left - 1 })
		if model.IsRefusal(write.Err) {
			o.floatingIPsLeft.Forget()
			o.external.Forget()
		}
	case model.UpdateFloatingIPAction:
		before = action.IP
		o.boundIPs.Forget(action.Change.PortID)
	case model.DeleteFloatingIPAction:
		if before = action.IP; write.Err == nil {
			o.creates.Expect(release(before.ID), before.ID, write.Sent)
			o.learn(write.Service, func(k *known) { k.releasedIP = before.ID })
		}
		o.floatingIPsLeft.Forget()
	}
	o.boundIPs.Forget(before.PortID)
	o.learn(write.Service, func(k *known) { k.allIPs = true })
	if write.Err != nil {
		o.projectIPs.Forget()
		return
	}
	o.projectIPs.Update(func(ips []neutron.FloatingIP) []neutron.FloatingIP {
		ips = slices.DeleteFunc(slices.Clone(ips), func(ip neutron.FloatingIP) bool {
			return ip.ID == before.ID || ip.ID == after.ID
		})
		if after.ID != "" {
			ips = append(ips, after)
		}
		return ips
	})
}
