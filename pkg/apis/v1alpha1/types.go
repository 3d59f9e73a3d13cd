// Package v1alpha1 holds the InstanceGroup resource. Its schema is manifests/instance-groups/crd.yaml.
package v1alpha1

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// Kind is the resource's kind.
	Kind = "InstanceGroup"
	// Finalizer keeps a group until its cloud resources are gone.
	Finalizer = "moorline.io/instance-group"
	// ServerGroupAnnotation replaces the group's name in the name of its server group.
	ServerGroupAnnotation = "moorline.io/server-group-name"
	// PausedAnnotation, when true, stops all writes to the cloud for the group.
	PausedAnnotation = "moorline.io/paused"
	// UserDataKey is the only key of a Secret that is read. Being fixed, it keeps a group's
	// author from copying other Secrets of the namespace into a server.
	UserDataKey = "user-data"

	// NoServerGroup is the policy of a group that wants no server group.
	NoServerGroup = "none"
	// DefaultServerGroupPolicy and DefaultMaxAttempts are also the schema's defaults.
	DefaultServerGroupPolicy = "soft-anti-affinity"
	DefaultMaxAttempts       = 3
)

// The types of a group's conditions.
const (
	// Ready is true when exactly the wanted servers exist and all of them run.
	Ready = "Ready"
	// Progressing is true while servers are being added, repaired or removed.
	Progressing = "Progressing"
)

// Resource names InstanceGroups to a dynamic client.
func Resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "moorline.io", Version: "v1alpha1", Resource: "instancegroups"}
}

// InstanceGroup is a set of like servers. It is cluster-scoped.
type InstanceGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec is what a group should have.
type Spec struct {
	Replicas    int32    `json:"replicas"`
	Zones       []string `json:"zones,omitempty"`
	MaxAttempts int32    `json:"maxAttempts,omitempty"`
	Template    `json:",inline"`
}

// Template is what each new server is made from. A hash of its JSON is stored on servers, so
// a new field must be left out when it is unset.
type Template struct {
	Flavor            string      `json:"flavor"`
	Image             string      `json:"image"`
	Networks          []string    `json:"networks"`
	SecurityGroups    []string    `json:"securityGroups,omitempty"`
	KeyPair           string      `json:"keyPair,omitempty"`
	ConfigDrive       bool        `json:"configDrive,omitempty"`
	BootVolume        *BootVolume `json:"bootVolume,omitempty"`
	UserDataSecret    string      `json:"userDataSecret,omitempty"`
	FloatingIP        *FloatingIP `json:"floatingIP,omitempty"`
	ServerGroupPolicy string      `json:"serverGroupPolicy,omitempty"`
}

// BootVolume is a root disk in Cinder, deleted with its server.
type BootVolume struct {
	SizeGiB int32  `json:"sizeGiB"`
	Type    string `json:"type,omitempty"`
}

// FloatingIP gives each server a public address.
type FloatingIP struct {
	Network string `json:"network,omitempty"`
}

// Status is what a group has. It is also the controller's journal: a member is written here
// before anything is made for it.
type Status struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Replicas counts the servers that exist, in any state.
	Replicas         int32 `json:"replicas"`
	ReadyReplicas    int32 `json:"readyReplicas"`
	OutdatedReplicas int32 `json:"outdatedReplicas"`
	FailedReplicas   int32 `json:"failedReplicas"`
	// Nodes counts the servers that have registered with the cluster.
	Nodes      int32              `json:"nodes"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Members    []Member           `json:"members,omitempty"`
	// LastOrdinal ends the newest member's name. Names are never used twice.
	LastOrdinal int64 `json:"lastOrdinal,omitempty"`
	// ServerGroups names the server groups that this group may have to delete.
	ServerGroups []string `json:"serverGroups,omitempty"`
}

// Phase is where a member is in its life.
type Phase string

// The phases.
const (
	Pending  Phase = "Pending"
	Building Phase = "Building"
	Running  Phase = "Running"
	// Impaired is a server that exists but is stopped, or lacks a port or an address.
	Impaired Phase = "Impaired"
	// Failed has used up its tries. It holds its place so that no more are made.
	Failed Phase = "Failed"
	// Removing is final: a member never leaves it.
	Removing Phase = "Removing"
)

// Member is one server of a group, with its ports and floating IP.
type Member struct {
	Name    string `json:"name"`
	Phase   Phase  `json:"phase"`
	Message string `json:"message,omitempty"`
	Zone    string `json:"zone,omitempty"`
	Node    string `json:"node,omitempty"`
	// Addresses are the fixed ones in the order of the networks, then the floating one.
	Addresses []string `json:"addresses,omitempty"`
	// Template is the hash of the template that it was made from.
	Template string `json:"template,omitempty"`
	// Attempt counts from 1, and is 0 once the server has run.
	Attempt  int32  `json:"attempt,omitempty"`
	ServerID string `json:"serverID,omitempty"`
	// PortIDs has a place for each network, which is empty while that port is missing.
	PortIDs      []string `json:"portIDs,omitempty"`
	FloatingIPID string   `json:"floatingIPID,omitempty"`
	// UnconfirmedSince is when a create was sent whose outcome is not known.
	UnconfirmedSince *metav1.Time `json:"unconfirmedSince,omitempty"`
}

// Decode converts what a dynamic client returns.
func Decode(object *unstructured.Unstructured) (*InstanceGroup, error) {
	group := &InstanceGroup{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, group); err != nil {
		return nil, fmt.Errorf("read InstanceGroup %s: %w", object.GetName(), err)
	}
	return group, nil
}

// Encode converts a group for a dynamic client.
func Encode(group *InstanceGroup) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(group)
	if err != nil {
		return nil, fmt.Errorf("write InstanceGroup %s: %w", group.Name, err)
	}
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(Resource().GroupVersion().WithKind(Kind))
	return object, nil
}
