// Package ownership defines how ownership is written on OpenStack resources. Names collide between
// clusters and OpenStack may ignore a list filter, so a mark is the only proof that a resource
// is ours. Marks outlive releases, so every earlier format stays readable.
package ownership

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// Kind is the kind of Kubernetes object that owns a resource.
type Kind string

// The kinds of owner.
const (
	Service       Kind = "service"
	InstanceGroup Kind = "instance-group"
	// LoadBalancer owns the floating IP of a shared load balancer whose first Service is gone.
	// The UID is its ID in Octavia.
	LoadBalancer Kind = "load-balancer"
)

// Cluster identifies a Kubernetes cluster.
type Cluster struct {
	// Name is --cluster-name. It appears in resource names and proves nothing.
	Name string
	// ID is the UID of the Service default/kubernetes. It narrows lists and scopes garbage
	// collection.
	ID string
}

// Owner is the Kubernetes object that a resource was made for. The UID proves ownership;
// the names are for people, and for recognising an object restored from a backup.
type Owner struct {
	Kind      Kind
	UID       string
	Namespace string
	Name      string
}

// String gives the owner as kubectl would name it.
func (o Owner) String() string {
	if o.Namespace == "" {
		return o.Name
	}
	return o.Namespace + "/" + o.Name
}

// SameName reports whether other is a different object of the same kind and name.
func (o Owner) SameName(other Owner) bool {
	return o.UID != other.UID && o.Kind == other.Kind && o.Namespace == other.Namespace && o.Name == other.Name
}

// MaxText is the length limit, in bytes, of OpenStack's names and descriptions.
const MaxText = 255

// Cut shortens text to at most limit bytes without splitting a character.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}

// Hash gives twelve hexadecimal digits that stand for the parts.
func Hash(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:6])
}
