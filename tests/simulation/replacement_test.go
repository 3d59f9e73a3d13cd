package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
	"github.com/moorline/moorline/tests/framework/lbtest"
)

const (
	allowKey    = "moorline.io/allow-replacement"
	providerKey = "moorline.io/provider"
	flavorKey   = lbtest.Prefix + "flavor-id"
	zoneKey     = lbtest.Prefix + "availability-zone"
)

// handover follows a load balancer that is being replaced.
type handover struct {
	id        string
	listeners int
	drain     time.Duration
	// movedAt is zero while it has the floating IP.
	movedAt time.Time
}

// replacedSlot is always the group's on OVN, which has no flavors or zones. Only the group changes its provider,
// since its Services use nothing that OVN lacks.
func (w *world) replacedSlot(target int) int {
	if w.provider == "ovn" {
		return edgeSlot
	}
	return []int{reservingSlot, hostSlot, podSlot, edgeSlot}[target%4]
}

// askReplacement changes a setting that is fixed when a load balancer is created.
func (w *world) askReplacement(target, variant int) {
	if slot := w.replacedSlot(target); slot != edgeSlot {
		w.changeService(slot, func(s *v1.Service, _ *serviceRecord) string {
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, allowKey, "true")
			return changePlacement(s.Annotations, variant)
		})
		return
	}
	switch provider := cmp.Or(w.placement[providerKey], w.provider); {
	// Without security groups, OVN could not enforce the source ranges.
	case w.groups != "none" && (provider == "ovn" || variant%4 < 2):
		w.placement = map[string]string{providerKey: flip(provider, "amphora", "ovn")}
	case provider == "ovn":
		return
	default:
		changePlacement(w.placement, variant)
	}
	w.placement[allowKey] = "true"
	for _, record := range w.edge() {
		if record.latest.DeletionTimestamp == nil {
			w.changeService(record.slot, func(s *v1.Service, _ *serviceRecord) string {
				delete(s.Annotations, flavorKey)
				delete(s.Annotations, zoneKey)
				for key, value := range w.placement {
					metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value)
				}
				return fmt.Sprint(w.placement)
			})
		}
	}
}

func changePlacement(annotations map[string]string, variant int) string {
	key, one, other := flavorKey, "large", "small"
	if variant%2 == 1 {
		key, one, other = zoneKey, "az2", "az1"
	}
	annotations[key] = flip(annotations[key], one, other)
	return key + "=" + annotations[key]
}

// placementDifferences is for the Services that can be replaced.
func placementDifferences(record *serviceRecord, lb *fakecloud.LoadBalancer) (found []string) {
	if record.borrows != "" || record.isPrivate() {
		return nil
	}
	actual := map[string]string{
		providerKey: lb.Provider, flavorKey: string(lb.FlavorID), zoneKey: string(lb.AvailabilityZone),
	}
	for _, key := range slices.Sorted(maps.Keys(actual)) {
		if asked := record.latest.Annotations[key]; asked != "" && asked != actual[key] {
			found = append(found, fmt.Sprintf("has the %s %q", key, actual[key]))
		}
	}
	return found
}

// playReplacement replaces a load balancer that serves, with a crash or a fault on the way. No write may
// cut off one of its ports.
func (w *world) playReplacement(target, variant int) {
	slot := w.replacedSlot(target)
	w.locked(func() {
		switch slot {
		case edgeSlot:
			w.applyEdge()
		case podSlot:
			w.changePod(0, 0)
		default:
			w.editService(slot, 0)
		}
	})
	w.settle()
	w.locked(func() { w.cloud.Edit(func(state *fakecloud.State) { w.beginHandover(state, w.services[slot]) }) })
	w.take(step{action: "replace", target: target, variant: variant})
	// The fault falls somewhere between the first write and the move of the address.
	time.Sleep(time.Duration(variant%8) * time.Second)
	w.take(step{action: []string{"crash", "crash", "lose-reply", "fail"}[variant/8], variant: variant % 7})
	time.Sleep(2 * time.Minute)
	w.locked(func() { w.handover = nil })
	w.endPromises()
}

func (w *world) beginHandover(state *fakecloud.State, owner *serviceRecord) {
	if !owner.wanted() || len(owner.balancers(state)) != 1 || floatingIPOf(state, owner.balancers(state)[0]) == nil {
		return
	}
	lb := owner.balancers(state)[0]
	w.handover = &handover{id: lb.ID, listeners: len(lb.Listeners), drain: time.Hour}
	for _, record := range w.services {
		if record.wanted() && record.owns(lb.Tags) {
			w.handover.drain = min(w.handover.drain, record.drainTimeout())
			w.promiseService(state, record)
		}
	}
}

// promiseService has every write checked against the ports that serve now.
func (w *world) promiseService(state *fakecloud.State, record *serviceRecord) {
	if record.wanted() && w.silentPort(state, record, record.latest.Spec.Ports) == "" {
		record.mustServe = record.latest.Spec.Ports
	}
}

func (w *world) endPromises() {
	w.locked(func() {
		for _, record := range w.services {
			if record != nil {
				record.mustServe = nil
			}
		}
	})
}

// checkHandover keeps the old load balancer whole until its connections have had their time.
func (w *world) checkHandover(state *fakecloud.State, cause string) {
	h := w.handover
	if h == nil {
		return
	}
	lb := state.LoadBalancers.Get(h.id)
	if h.movedAt.IsZero() && lb != nil && floatingIPOf(state, lb) == nil {
		h.movedAt = time.Now()
	}
	if lb != nil && lb.ProvisioningStatus != "PENDING_DELETE" && len(lb.Listeners) >= h.listeners {
		return
	}
	if w.handover = nil; h.movedAt.IsZero() || time.Since(h.movedAt) < h.drain-writeDelay {
		w.journal.violate(drainsFirst, "by %s, load balancer %s is taken apart, less than %s after it lost its address",
			cause, h.id, h.drain)
	}
}

// followHost notes that the load balancer which a sharer named has been replaced.
func (r *serviceRecord) followHost(state *fakecloud.State) {
	if r.slot == sharerSlot && state.LoadBalancers.Get(r.borrows) == nil {
		if balancers := r.balancers(state); len(balancers) > 0 {
			r.borrows = balancers[0].ID
		}
	}
}
