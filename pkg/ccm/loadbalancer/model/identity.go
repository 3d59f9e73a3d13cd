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

func (id Identity) floatingText() string {
	return fmt.Sprintf("Floating IP for Kubernetes external service %s from cluster ", id.Owner)
}

// FloatingDescription marks a floating IP as the Service's.
func (id Identity) FloatingDescription(keep bool) string {
	text := id.floatingText() + id.Cluster.Name
	if keep {
		text = ownership.KeepPrefix + text
	}
	return id.Owner.Stamp(id.Cluster).Describe(text)
}

// BequeathedDescription marks a floating IP that outlives the Service on a shared load
// balancer. It goes when the load balancer does.
func (id Identity) BequeathedDescription(loadBalancerID string) string {
	stamp := ownership.Stamp{Kind: ownership.LoadBalancer, UID: loadBalancerID, ClusterID: id.Cluster.ID}
	return stamp.Describe(id.floatingText() + id.Cluster.Name)
}

// KeptDescription is for a floating IP that no controller may ever release.
func (id Identity) KeptDescription() string { return "Kept from the Service " + id.Owner.String() }

// DescribesFloatingIP reports whether the description's text names this Service.
func (id Identity) DescribesFloatingIP(description string) bool {
	// The stamp may have displaced the end of a long text.
	text, _, _ := strings.Cut(strings.TrimPrefix(description, ownership.KeepPrefix), " [")
	return strings.HasPrefix(text, id.floatingText()) ||
		len(description) == ownership.MaxText && strings.HasPrefix(id.floatingText(), text)
}
