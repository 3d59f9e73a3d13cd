package observe

import (
	"context"
	"slices"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// findShared adds to each Service's load balancers those that it may have to move to: its group's, and
// the other one of a replacement. It makes no request, since another Service has found them.
func (r *reader) findShared(context.Context) error {
	byID := map[string]*model.Balancer{}
	byGroup, paired := map[annotation.GroupName][]*model.Balancer{}, map[string][]*model.Balancer{}
	var all []*model.Balancer
	for _, service := range r.request.Services {
		for _, lb := range r.found(service).Balancers {
			if byID[lb.ID] == nil {
				byID[lb.ID], all = lb, append(all, lb)
			}
		}
	}
	for _, lb := range all {
		if group := lb.Group(); !group.IsZero() {
			byGroup[group] = append(byGroup[group], lb)
		}
		if old := byID[lb.Replaces()]; old != nil {
			paired[old.ID], paired[lb.ID] = append(paired[old.ID], lb), append(paired[lb.ID], old)
		}
	}
	for _, service := range r.active() {
		found, related := r.found(service), byGroup[service.Settings.Group]
		for _, lb := range found.Balancers {
			related = slices.Concat(related, paired[lb.ID])
		}
		for _, lb := range related {
			if r.noteUsers(lb.LoadBalancer); !slices.Contains(found.Balancers, lb) {
				found.Balancers = append(found.Balancers, lb)
			}
		}
	}
	return nil
}
