package build

import (
	"maps"
	"slices"
	"strings"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

const (
	loadBalancerIPField = "spec.loadBalancerIP"
	// retainedAddress is recorded among the held settings when a setting that the previous controller
	// ignored takes the Service's floating IP away. That address is then unbound, but not released.
	retainedAddress = "floating-ip"
)

// holdSettings defers the settings that cloud-provider-openstack ignored, so that swapping the
// controller changes nothing a client can see. The record names the value, so an edit ends it.
// A restriction is never held.
func (b builder) holdSettings() {
	if b.Settings.ApplyHeldSettings {
		return
	}
	recorded, ignored := b.recordedHolds(), b.ignoredBefore()
	// Format 1 held the internal annotation too.
	internal := ownership.Hash(annotation.Internal, b.Object.Annotations[annotation.Internal])
	if slices.Contains(recorded, retainedAddress) || slices.Contains(recorded, internal) {
		b.retainAddress()
	}
	if len(recorded)+len(ignored) == 0 {
		return
	}

	values := map[string]string{loadBalancerIPField: b.Object.Spec.LoadBalancerIP}
	maps.Copy(values, b.Object.Annotations)
	delete(values, annotation.Internal)
	delete(values, annotation.SourceRanges)
	effective := b.Object.DeepCopy()
	var described []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		held := ownership.Hash(key, values[key])
		if annotation.IsMoorlines(key) || !slices.Contains(ignored, key) && !slices.Contains(recorded, held) {
			continue
		}
		b.Held = append(b.Held, held)
		described = append(described, key+"="+ownership.Cut(values[key], ownership.MaxText))
		if delete(effective.Annotations, key); key == loadBalancerIPField {
			effective.Spec.LoadBalancerIP = ""
		}
	}
	if len(described) == 0 {
		return
	}
	// The record is the author's to edit, so it must not make a misspelled restriction disappear.
	if settings, _, invalid := annotation.Parse(effective, b.config); b.Settings.RestrictionError == nil {
		b.Settings, b.Invalid = settings, invalid
	}
	b.notify(model.Warning("LoadBalancerSettingsHeld",
		"The previous controller ignored %s, and so does this one, because clients could notice the change. "+
			"Edit the value, or set %s=true", strings.Join(described, ", "), annotation.ApplyHeldSettings))
}

func (b builder) retainAddress() {
	if !b.Floating.Retain && !b.Settings.ApplyHeldSettings {
		b.Floating.Retain, b.Held = true, append(b.Held, retainedAddress)
	}
}

func (b builder) recordedHolds() []string {
	recorded := slices.Clone(b.Record.Held)
	if lb := b.Target; lb != nil {
		for _, value := range ownership.Values(lb.Tags, model.HeldKey) {
			if uid, held, _ := strings.Cut(value, ":"); uid == b.Owner.UID || uid == lb.Claim.Former.UID {
				recorded = append(recorded, held)
			}
		}
	}
	return recorded
}

func (b builder) adopting() bool {
	return b.Target != nil && b.Target.Claim.Adopting && !b.Record.Exists()
}

func (b builder) ignoredBefore() []string {
	if !b.adopting() {
		return nil
	}
	misread := func(key string, understood ...string) bool {
		value, given := b.Object.Annotations[key]
		return given && !slices.Contains(understood, value) && !setting.IsFalse(value)
	}
	ignored := b.Settings.UnreadableNumbers()
	if misread(annotation.XForwardedFor, "true") {
		ignored = append(ignored, annotation.XForwardedFor)
	}
	if misread(annotation.ProxyProtocol, "true", "v1", "v2", "none", "") {
		ignored = append(ignored, annotation.ProxyProtocol)
	}
	lb, asked := b.Target, b.Object.Spec.LoadBalancerIP
	if lb.Claim.Owns && lb.Floating != nil && asked != "" && asked != lb.Floating.Address {
		ignored = append(ignored, loadBalancerIPField)
	}
	return ignored
}
