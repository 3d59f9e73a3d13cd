package loadbalancer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/openstack/octavia"
	"github.com/moorline/moorline/pkg/ownership"
)

const (
	loadBalancerIPField = "spec.loadBalancerIP"
	sourceRangesField   = "spec.loadBalancerSourceRanges"
)

// hold sets aside the settings that cloud-provider-openstack ignored, so that swapping the
// controller changes nothing a client can see. A hold names the value, so an edit ends it.
func (p *pass) hold() {
	if p.settings.ApplyHeldSettings {
		return
	}
	recorded := slices.Clone(p.published.Held)
	var ignored []string
	if lb := p.have.Target; lb != nil {
		for _, value := range ownership.Values(lb.Tags, model.HeldKey) {
			if uid, held, _ := strings.Cut(value, ":"); uid == p.id.Owner.UID || uid == lb.Claim.Former.UID {
				recorded = append(recorded, held)
			}
		}
		if lb.Claim.Adopting && !p.published.Recorded {
			ignored = p.ignoredBefore(lb)
		}
	}
	if len(recorded)+len(ignored) == 0 {
		return
	}

	values := map[string]string{loadBalancerIPField: p.service.Spec.LoadBalancerIP}
	values[sourceRangesField] = cmp.Or(strings.Join(p.service.Spec.LoadBalancerSourceRanges, ","),
		p.service.Annotations[annotation.SourceRanges])
	maps.Copy(values, p.service.Annotations)
	effective := p.service.DeepCopy()
	var described []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if held := ownership.Hash(key, values[key]); slices.Contains(ignored, key) || slices.Contains(recorded, held) {
			p.want.Held, described = append(p.want.Held, held),
				append(described, key+"="+ownership.Cut(values[key], ownership.MaxText))
			unset(effective, key)
		}
	}
	if len(described) > 0 {
		p.settings, _, p.invalid = annotation.Parse(effective, p.options.Config)
		p.notify(model.Warning("LoadBalancerSettingsHeld",
			"The previous controller ignored %s, and so does this one, because clients could notice the change. "+
				"Edit the value, or set %s=true",
			strings.Join(described, ", "), annotation.ApplyHeldSettings))
	}
}

func unset(service *v1.Service, key string) {
	switch key {
	case loadBalancerIPField:
		service.Spec.LoadBalancerIP = ""
	case sourceRangesField:
		service.Spec.LoadBalancerSourceRanges = nil
		delete(service.Annotations, annotation.SourceRanges)
	default:
		delete(service.Annotations, key)
	}
}

// rangesWereIgnored reports whether every listener admits everyone, though it could and
// should not. That happens when lb-provider or Octavia's version was not what it is now.
func (p *pass) rangesWereIgnored(lb *model.Balancer) bool {
	restricts := func(listener octavia.Listener) bool {
		return slices.ContainsFunc(listener.AllowedCIDRs, func(cidr string) bool {
			return !strings.HasSuffix(cidr, "/0")
		})
	}
	return model.FeaturesOf(lb.Provider, p.version).Ranges &&
		plan.Expose(p.settings.SourceRanges, servedFamilies(lb)).Restricted &&
		len(lb.Own) > 0 && !slices.ContainsFunc(lb.Own, restricts)
}

func (p *pass) ignoredBefore(lb *model.Balancer) []string {
	misread := func(key string, understood ...string) bool {
		value, given := p.service.Annotations[key]
		return given && !slices.Contains(understood, value) && !annotation.IsFalse(value)
	}
	ignored := p.settings.UnreadableNumbers()
	if misread(annotation.XForwardedFor, "true") {
		ignored = append(ignored, annotation.XForwardedFor)
	}
	if misread(annotation.ProxyProtocol, "true", "v1", "v2", "none", "") {
		ignored = append(ignored, annotation.ProxyProtocol)
	}
	if p.rangesWereIgnored(lb) {
		ignored = append(ignored, sourceRangesField)
	}
	if lb.Floating == nil {
		return ignored
	}
	if misread(annotation.Internal, "true") {
		ignored = append(ignored, annotation.Internal)
	}
	if asked := p.service.Spec.LoadBalancerIP; lb.Claim.Owns && asked != "" && asked != lb.Floating.Address {
		ignored = append(ignored, loadBalancerIPField)
	}
	return ignored
}
