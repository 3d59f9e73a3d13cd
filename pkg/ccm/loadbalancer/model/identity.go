package model

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ownership"
)

const (
	// NamePrefix starts the name that a Service's load balancer has, and the tag by which
	// cloud-provider-openstack knows its users. Both are kept so that it can take over again.
	NamePrefix = "kube_service_"

	legacyNameLength = 32
)

// Identity is a Service in a cluster, and gives the names of its resources.
type Identity struct {
	Owner   ownership.Owner
	Cluster ownership.Cluster
}

// Identify gives the identity of a Service.
func Identify(service *v1.Service, cluster ownership.Cluster) Identity {
	return Identity{
		Owner: ownership.Owner{
			Kind: ownership.Service, UID: string(service.UID), Namespace: service.Namespace, Name: service.Name,
		},
		Cluster: cluster,
	}
}

// Name is that of the Service's load balancer.
func (id Identity) Name() string {
	return ownership.Cut(NamePrefix+id.Cluster.Name+id.nameSuffix(), ownership.MaxText)
}

func (id Identity) nameSuffix() string { return "_" + id.Owner.Namespace + "_" + id.Owner.Name }

// IsNameInAnyCluster reports whether name is what Name would be under some cluster name.
func (id Identity) IsNameInAnyCluster(name string) bool {
	return name == id.Name() || strings.HasPrefix(name, NamePrefix) && strings.HasSuffix(name, id.nameSuffix())
}

// LegacyName is the name that the earliest controllers gave to a load balancer.
func (id Identity) LegacyName() string {
	return ownership.Cut("a"+strings.ReplaceAll(id.Owner.UID, "-", ""), legacyNameLength)
}

// ChildName is that of the listener, pool or monitor of the port at an index.
func (id Identity) ChildName(kind string, index int) string {
	return ownership.Cut(fmt.Sprintf("%s_%d_%s", kind, index, id.Name()), ownership.MaxText)
}

// Description is that of the load balancer.
func (id Identity) Description() string {
	return ownership.Cut(fmt.Sprintf("Kubernetes external service %s from cluster %s", id.Owner, id.Cluster.Name),
		ownership.MaxText)
}

const floatingStart = "Floating IP for Kubernetes external service "

func (id Identity) describeFloatingIP(stamp ownership.Stamp, prefix string) string {
	return stamp.Between(prefix+floatingStart, id.Owner.String(), "from cluster "+id.Cluster.Name)
}

// FloatingDescription marks a floating IP as the Service's.
func (id Identity) FloatingDescription(keep bool) string {
	if keep {
		return id.describeFloatingIP(id.Owner.Stamp(id.Cluster), ownership.KeepPrefix)
	}
	return id.describeFloatingIP(id.Owner.Stamp(id.Cluster), "")
}

// SharedDescription marks a floating IP that outlives the Service on a shared load balancer. It
// goes when the load balancer does.
func (id Identity) SharedDescription(loadBalancerID string) string {
	stamp := ownership.Stamp{Kind: ownership.LoadBalancer, UID: loadBalancerID, ClusterID: id.Cluster.ID}
	return id.describeFloatingIP(stamp, "")
}

// KeptDescription is for a floating IP that no controller may ever release.
func (id Identity) KeptDescription() string { return "Kept from the Service " + id.Owner.String() }

// DescribesFloatingIP reports whether the description's text names this Service, in any format.
func (id Identity) DescribesFloatingIP(description string) bool {
	text, _, _ := strings.Cut(strings.TrimPrefix(description, ownership.KeepPrefix), " [")
	full := floatingStart + id.Owner.String() + " from cluster "
	// The stamp may have displaced the end of a long text.
	return strings.HasPrefix(text+" from cluster ", full) ||
		len(description) == ownership.MaxText && strings.HasPrefix(full, text)
}

// GroupPrefix starts the name of a Service's security group.
const GroupPrefix = "lb-sg-"

// GroupName is that of cloud-provider-openstack. It holds the Service's UID, so unlike other
// names it proves ownership.
func GroupName(owner ownership.Owner) string {
	return ownership.Cut(GroupPrefix+owner.UID+"-"+owner.Namespace+"-"+owner.Name, ownership.MaxText)
}

// What a security group rule is for, as its description begins.
const (
	NodeRule = "Node port"
	PodRule  = "Pod port"
	VIPRule  = "Service port"
)

// RuleDescription marks a security group rule as the Service's.
func (id Identity) RuleDescription(purpose string) string {
	return id.Owner.Stamp(id.Cluster).Describe(purpose + " of " + id.Owner.String())
}

// UploadName marks a secret in Barbican as the Service's copy of a certificate.
func (id Identity) UploadName(secret, fingerprint string) string {
	return id.Owner.Stamp(id.Cluster).Describe(fingerprint + " " + id.Owner.Namespace + "/" + secret)
}
