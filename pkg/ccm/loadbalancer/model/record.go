package model

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
)

const (
	// Format is the version of the state annotation that this release writes.
	Format = 2

	// maxNodeGroups bounds what an edited annotation can make us read.
	maxNodeGroups = 8
)

// Record is the state annotation, with the addresses that the Service was published with. The
// Service's author can edit all of it, so it points at resources and never proves that they are ours.
type Record struct {
	// Format is zero for a Service that we have never published.
	Format         int    `json:"format"`
	LoadBalancerID string `json:"loadBalancer"`
	Guest          bool   `json:"borrowed,omitempty"`
	FloatingIPID   string `json:"floatingIP,omitempty"`
	// FloatingSubnet is a hash of the subnet settings under which the floating IP was first published.
	FloatingSubnet string `json:"floatingSubnet,omitempty"`
	// Held are hashes of the settings that have been deferred since adoption.
	Held []string `json:"held,omitempty"`

	// The rest is new in format 2.

	// FloatingSource is a hash of the annotations under which the floating IP was accepted. Until they
	// are edited, nothing moves the address.
	FloatingSource string `json:"floatingSource,omitempty"`
	// SecurityGroup is set while the Service may have a security group of its own.
	SecurityGroup bool `json:"securityGroups,omitempty"`
	// NodeGroups are the operator's groups that may hold the Service's rules.
	NodeGroups []string `json:"nodeGroups,omitempty"`
	// PodRules are hashes of the rules for target ports that it needs in the node group. Several Services
	// can need the same one.
	PodRules []string `json:"podRules,omitempty"`
	// RestrictedPorts are the target ports, such as "tcp/8080", whose rules enforce its source ranges.
	RestrictedPorts []string `json:"restrictedPorts,omitempty"`
	// FirstID is the load balancer that a guest named before that was replaced. Its manifest may still do so.
	FirstID string `json:"firstID,omitempty"`
	// Certificates is set while it may have uploads in Barbican.
	Certificates bool `json:"certificates,omitempty"`
	// Group is the one as a member of which it was published.
	Group string `json:"group,omitempty"`
	// DrainingSince is when its address moved to a replacement, for as long as it uses the old one too.
	DrainingSince time.Time `json:"drainingSince,omitzero"`
	Applied       Applied   `json:"applied,omitzero"`

	Addresses []netip.Addr `json:"-"`
}

// Applied holds hashes of what was true when the cloud last matched the Service. After a restart
// they tell an edit from a change of Nodes, and both from drift.
type Applied struct {
	Service  string `json:"service"`
	Nodes    string `json:"nodes"`
	Settings string `json:"settings"`
	// Cloud is empty if the cloud must be read again to be sure.
	Cloud string `json:"cloud,omitempty"`
}

// Exists reports whether Moorline has published the Service.
func (r Record) Exists() bool { return r.Format > 0 }

// PodKeys name the rules and target ports that other Services must have regard to.
func (r Record) PodKeys() []string { return slices.Concat(r.PodRules, r.RestrictedPorts) }

// Encode gives the annotation's value.
func (r Record) Encode() string {
	text, _ := json.Marshal(r) //nolint:errchkjson // Plain data always has a JSON form.
	return string(text)
}

// RecordOf reads every format. An unreadable annotation counts as none.
func RecordOf(service *v1.Service) Record {
	record := Record{Format: 1}
	if json.Unmarshal([]byte(service.Annotations[annotation.State]), &record) != nil {
		record = Record{}
	}
	// A malformed ID would fail the reads for every Service of the load balancer.
	record.NodeGroups = slices.DeleteFunc(record.NodeGroups, malformed)
	if malformed(record.FloatingIPID) {
		record.FloatingIPID = ""
	}
	record.NodeGroups = record.NodeGroups[:min(len(record.NodeGroups), maxNodeGroups)]
	texts := []string{service.Annotations[annotation.Address]}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		// With enable-ingress-hostname, an IPv4 address is the first four labels of the name.
		labels := strings.Split(ingress.Hostname, ".")
		texts = append(texts, ingress.IP, strings.Join(labels[:min(len(labels), 4)], "."))
	}
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil && !slices.Contains(record.Addresses, address) {
			record.Addresses = append(record.Addresses, address)
		}
	}
	return record
}

func malformed(id string) bool {
	const longest = 36
	return len(id) > longest || strings.Trim(strings.ToLower(id), "abcdefghijklmnopqrstuvwxyz0123456789-") != ""
}
