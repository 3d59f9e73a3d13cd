package loadbalancer

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

// state is the content of the state annotation. Its format never changes.
type state struct {
	LoadBalancerID string `json:"loadBalancer"`
	Guest          bool   `json:"borrowed,omitempty"`
	FloatingIPID   string `json:"floatingIP,omitempty"`
	// FloatingSubnet stands for the subnet settings under which the floating IP was first published.
	FloatingSubnet string   `json:"floatingSubnet,omitempty"`
	Held           []string `json:"held,omitempty"`
}

func publishedBy(service *v1.Service) model.Published {
	var recorded state
	readable := json.Unmarshal([]byte(service.Annotations[annotation.State]), &recorded) == nil
	published := model.Published{
		Recorded: readable, Guest: recorded.Guest, Held: recorded.Held,
		LoadBalancerID: recorded.LoadBalancerID, FloatingIPID: recorded.FloatingIPID,
		FloatingSubnet: recorded.FloatingSubnet,
	}
	texts := []string{service.Annotations[annotation.Address]}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		// With enable-ingress-hostname, an IPv4 address is the first four labels of the name.
		labels := strings.Split(ingress.Hostname, ".")
		texts = append(texts, ingress.IP, strings.Join(labels[:min(len(labels), 4)], "."))
	}
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil && !slices.Contains(published.Addresses, address) {
			published.Addresses = append(published.Addresses, address)
		}
	}
	return published
}

// namedByController reports whether load-balancer-id was written back, not typed by a user.
// Only then may a load balancer that is gone be built again.
func (p *pass) namedByController() bool {
	if p.published.Recorded {
		return !p.published.Guest && p.published.LoadBalancerID == p.settings.LoadBalancerID
	}
	return p.service.Annotations[annotation.Address] != ""
}

func familyOf(address netip.Addr) v1.IPFamily {
	if address.Is4() {
		return v1.IPv4Protocol
	}
	return v1.IPv6Protocol
}

// families are the Service's, the first one first.
func (p *pass) families() []v1.IPFamily {
	if len(p.service.Spec.IPFamilies) == 0 {
		return []v1.IPFamily{v1.IPv4Protocol}
	}
	return p.service.Spec.IPFamilies
}

// addresses are those that clients should use, as read back from the cloud.
func (p *pass) addresses(lb *model.Balancer) []string {
	public := func(vip netip.Addr) string {
		if vip.Is4() && lb.Floating != nil {
			return lb.Floating.Address
		}
		return vip.String()
	}
	var addresses []string
	vips := lb.VIPs()
	for _, family := range p.families() {
		if i := slices.IndexFunc(vips, func(vip netip.Addr) bool { return familyOf(vip) == family }); i >= 0 {
			addresses = append(addresses, public(vips[i]))
		}
	}
	if len(addresses) == 0 && len(vips) > 0 {
		return []string{public(vips[0])}
	}
	return addresses
}

func (p *pass) status(lb *model.Balancer) *v1.LoadBalancerStatus {
	if p.settings.Hostname != "" {
		return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: p.settings.Hostname}}}
	}
	// Told that the address is a plain VIP, kube-proxy would lead pods around the load balancer.
	mode, proxyProtocol := v1.LoadBalancerIPModeVIP, false
	for _, stream := range p.settings.Streams {
		if stream.Altered() {
			mode = v1.LoadBalancerIPModeProxy
		}
		proxyProtocol = proxyProtocol || stream.Proxy != ""
	}
	var status v1.LoadBalancerStatus
	for _, address := range p.addresses(lb) {
		ingress := v1.LoadBalancerIngress{IP: address, IPMode: &mode}
		if proxyProtocol && p.config.EnableIngressHostname {
			ingress = v1.LoadBalancerIngress{Hostname: addressLabel(address) + "." + p.config.IngressHostnameSuffix}
		}
		status.Ingress = append(status.Ingress, ingress)
	}
	return &status
}

// addressLabel writes IPv6 with dashes, as wildcard DNS services expect.
func addressLabel(address string) string {
	label := strings.ReplaceAll(address, ":", "-")
	if strings.HasSuffix(label, "-") {
		label += "0"
	}
	return label
}

func (p *pass) publish() {
	lb := p.have.Target
	addresses := p.addresses(lb)
	if len(addresses) == 0 {
		return
	}
	recorded := state{LoadBalancerID: lb.ID, Guest: !lb.Claim.Owns, Held: p.want.Held}
	if lb.Floating != nil {
		recorded.FloatingIPID, recorded.FloatingSubnet = lb.Floating.ID, p.floatingSubnetAtBinding(*lb.Floating)
	}
	p.result.Status = p.status(lb)
	p.result.Annotations = map[string]string{
		annotation.LoadBalancerID: lb.ID, annotation.Address: addresses[0], annotation.State: encode(recorded),
	}
}

// unpublish removes what we wrote back, so that the Service can get a load balancer again.
func (p *pass) unpublish() {
	p.result.Annotations = map[string]string{annotation.Address: "", annotation.State: ""}
	if p.namedByController() && (p.published.Recorded || p.have.Target == nil) {
		p.result.Annotations[annotation.LoadBalancerID] = ""
	}
}
