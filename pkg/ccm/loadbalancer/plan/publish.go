package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/config"
)

func (p planner) addresses() []netip.Addr { return addressesOf(p.want, p.lb) }

// addressesOf gives those that clients should use, as read back from the cloud. There is at least one.
func addressesOf(want *model.Desired, lb *model.Use) []netip.Addr {
	public := func(vip netip.Addr) netip.Addr {
		if vip.Is4() && lb.Floating != nil {
			vip, _ = netip.ParseAddr(lb.Floating.Address)
		}
		return vip
	}
	var addresses []netip.Addr
	vips := lb.VIPs()
	for _, family := range want.Families() {
		if i := slices.IndexFunc(vips, func(vip netip.Addr) bool { return model.FamilyOf(vip) == family }); i >= 0 {
			addresses = append(addresses, public(vips[i]))
		}
	}
	if len(addresses) == 0 {
		return []netip.Addr{public(lb.VIPAddress)}
	}
	return addresses
}

// StatusOf gives the status that the Service has with its target's present addresses.
func StatusOf(want *model.Desired, cfg config.LoadBalancer) *v1.LoadBalancerStatus {
	if hostname := want.Settings.Hostname; hostname != "" {
		return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: hostname}}}
	}
	// Told that the address is a plain VIP, kube-proxy would lead pods around the load balancer.
	mode, proxyProtocol := v1.LoadBalancerIPModeVIP, false
	for _, stream := range want.Settings.Streams {
		if stream.Altered() {
			mode = v1.LoadBalancerIPModeProxy
		}
		proxyProtocol = proxyProtocol || stream.Proxy != ""
	}
	var status v1.LoadBalancerStatus
	for _, address := range addressesOf(want, want.Target) {
		ingress := v1.LoadBalancerIngress{IP: address.String(), IPMode: &mode}
		if proxyProtocol && cfg.EnableIngressHostname {
			ingress = v1.LoadBalancerIngress{Hostname: addressLabel(address) + "." + cfg.IngressHostnameSuffix}
		}
		status.Ingress = append(status.Ingress, ingress)
	}
	return &status
}

// addressLabel writes IPv6 with dashes, as wildcard DNS services expect.
func addressLabel(address netip.Addr) string {
	label := strings.ReplaceAll(address.String(), ":", "-")
	if strings.HasSuffix(label, "-") {
		label += "0"
	}
	return label
}

func (p planner) publish() {
	lb, want, cfg := p.lb, p.want, p.Request.Config.LoadBalancer
	address := p.addresses()[0]
	if !address.IsValid() {
		return
	}
	p.Status = StatusOf(want, cfg)
	// cloud-provider-openstack reads only "true", so another spelling would expose the Service on the way back.
	p.Annotations = map[string]string{annotation.LoadBalancerID: lb.ID, annotation.Address: address.String()}
	maps.Copy(p.Annotations, annotation.RollbackSpellings(want.Object))
	p.Record = model.Record{
		Format: model.Format, LoadBalancerID: lb.ID, Guest: !lb.Claim.Owns, Held: want.Held,
		Applied: want.Record.Applied, PodRules: p.Groups.PodRules, DrainingSince: p.drainingSince(),
		Certificates: len(want.Secrets)+len(want.Found.Uploads.Items) > 0 ||
			want.Found.Uploads.Read && !p.listsAreComplete() || !want.Found.Uploads.Read && want.Record.Certificates,
	}
	if want.Scope != model.Everything {
		p.Record.PodRules, p.Record.RestrictedPorts = want.Record.PodRules, want.Record.RestrictedPorts
	} else {
		p.Record.RestrictedPorts = p.Groups.RestrictedPorts
	}
	if !lb.Claim.Owns && lb.Replaces() != "" {
		p.Record.FirstID = cmp.Or(want.Record.FirstID, lb.Replaces())
	}
	if want.AwaitsGroup == "" {
		p.Record.Group = want.Settings.Group.String()
	}
	if lb.Floating != nil {
		p.Record.FloatingIPID, p.Record.FloatingSubnet = lb.Floating.ID, want.Floating.SubnetHash
		if !want.Floating.Misplaced.Has(lb.Floating.ID) && want.Scope == model.Everything {
			p.Record.FloatingSource = want.Floating.SourceHash
		}
	}
	// Groups and rules are recorded until they are gone, so that a later reconcile looks for them.
	tidy := len(p.Groups.Close) == 0 && !p.incomplete && want.Scope == model.Everything && p.listsAreComplete()
	p.Record.SecurityGroup = cfg.ManageSecurityGroups && cfg.NodeSecurityGroup == "" ||
		want.Record.SecurityGroup && !p.listsAreComplete() ||
		len(p.Input.Groups.Own[model.GroupName(want.Owner)]) > 0 || len(p.keys(model.CreateGroup)) > 0
	for _, id := range want.Access.NodeGroups {
		if !tidy || id == cfg.NodeSecurityGroup || slices.Contains(p.Groups.RulesIn, id) {
			p.Record.NodeGroups = append(p.Record.NodeGroups, id)
		}
	}
}

// unpublish removes what we wrote back, so that the Service can get a load balancer again.
func (p planner) unpublish() {
	p.Annotations = map[string]string{annotation.Address: "", annotation.State: ""}
	// An owner that leaves guests behind must find its address again when its type is set back.
	if lb := p.lb; lb != nil && lb.OwnerUID() == p.want.Owner.UID && lb.Group().IsZero() && !lb.Claim.Joined() {
		p.Annotations[annotation.State] = model.Record{Format: model.Format, LoadBalancerID: lb.ID}.Encode()
		return
	}
	if p.want.IgnoresID() || p.want.NamedByController() && (p.want.Record.Exists() || p.want.Target == nil) {
		p.Annotations[annotation.LoadBalancerID] = ""
	}
}
