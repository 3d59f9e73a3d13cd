// Package v1alpha1 holds the InstanceGroup resource. `make generate` derives its CRD from these types.
//
// +groupName=moorline.io
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1alpha1

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// Kind is the resource's kind.
	Kind = "InstanceGroup"
	// Finalizer keeps a group until its cloud resources are gone.
	Finalizer = "moorline.io/instance-group"
	// UserDataKey is the only key of a Secret that is read. Being fixed, it keeps a group's
	// author from copying other Secrets of the namespace into a server.
	UserDataKey = "user-data"
	// NoServerGroup is the policy of a group that wants no server group.
	NoServerGroup = "none"
)

// Annotations of a group.
const (
	// ServerGroupAnnotation replaces the group's name in the name of its server group.
	ServerGroupAnnotation = "moorline.io/server-group-name"
	// PausedAnnotation stops all writes to the cloud for the group, unless it is false.
	PausedAnnotation = "moorline.io/paused"
	// RestartedAtAnnotation outdates every server whenever its value changes.
	RestartedAtAnnotation = "moorline.io/restarted-at"
	// RetryAnnotation ends every back-off, and gives failed servers new tries, whenever its value changes.
	RetryAnnotation = "moorline.io/retry"
	// RemoveAnnotation lists members to remove, with commas. One edit can so lower replicas and say who goes.
	RemoveAnnotation = "moorline.io/remove"
)

// Labels and annotations of a group's Nodes.
const (
	// GroupLabel holds the group's name.
	GroupLabel = "moorline.io/instance-group"
	// ReplaceAnnotation, when true, has the Node's server replaced.
	ReplaceAnnotation = "moorline.io/replace"
	// AppliedAnnotation lists the labels and taints that came from the group, so that they can be removed.
	AppliedAnnotation = "moorline.io/instance-group-applied"
)

// These are also the schema's defaults.
const (
	DefaultServerGroupPolicy = "soft-anti-affinity"
	DefaultMaxAttempts       = 3
	DefaultMaxSurge          = 1
	DefaultNotReadyFor       = 10 * time.Minute
	DefaultJoinTimeout       = 20 * time.Minute
	DefaultMaxUnhealthy      = "40%"
)

// Helm must keep the CRD, because deleting it deletes every group, and so every server.
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=ig
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas
// +kubebuilder:printcolumn:name=Desired,type=integer,JSONPath=`.spec.replicas`
// +kubebuilder:printcolumn:name=Available,type=integer,JSONPath=`.status.availableReplicas`
// +kubebuilder:printcolumn:name=Ready,type=integer,JSONPath=`.status.readyReplicas`
// +kubebuilder:printcolumn:name=Nodes,type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name=Outdated,type=integer,JSONPath=`.status.outdatedReplicas`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.conditions[?(@.type=="Available")].reason`
// +kubebuilder:printcolumn:name=Servers,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Flavor,type=string,priority=1,JSONPath=`.spec.flavor`
// +kubebuilder:printcolumn:name=Image,type=string,priority=1,JSONPath=`.spec.image`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`

// InstanceGroup is a pool of identical OpenStack servers that the cluster manages for itself.
type InstanceGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec is what a group should have.
// +kubebuilder:validation:XValidation:rule="self.serverGroupPolicy != 'affinity' || !has(self.zones) || size(self.zones) <= 1",message="the affinity policy puts all servers on one host, so it allows only one zone"
type Spec struct {
	// How many servers to keep.
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000
	Replicas int32 `json:"replicas"`
	// Availability zones to spread the servers over. Without any, Nova chooses.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=255
	Zones []string `json:"zones,omitempty"`
	// How many times to try building each server.
	// +kubebuilder:default=3
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=20
	MaxAttempts int32 `json:"maxAttempts,omitempty"`
	// Labels for every Node of the group. A change applies to the existing Nodes.
	// +kubebuilder:validation:MaxProperties=64
	Labels map[string]string `json:"labels,omitempty"`
	// Taints for every Node of the group. A change applies to the existing Nodes.
	// +listType=map
	// +listMapKey=key
	// +listMapKey=effect
	// +kubebuilder:validation:MaxItems=32
	Taints []Taint `json:"taints,omitempty"`
	// Replace outdated servers. An empty object is enough. Without it, only new servers get a changed spec.
	RollingUpdate *RollingUpdate `json:"rollingUpdate,omitempty"`
	// Replace servers that are stopped, in ERROR, NotReady or never joined. An empty object is enough.
	Repair *Repair `json:"repair,omitempty"`
	// Let the cluster autoscaler set replicas.
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`

	Template `json:",inline"`
}

// Template is what each new server is made from. A hash of its JSON is stored on servers, so
// a new field must be left out when it is unset.
type Template struct {
	// The flavor's name or ID.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	Flavor string `json:"flavor"`
	// The image's name or ID.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	Image string `json:"image"`
	// Names or IDs of networks. Each server gets a port on each, in this order.
	// +required
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=255
	Networks []string `json:"networks"`
	// Names or IDs of security groups for every port. Without any, the project's default group.
	// +listType=set
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MinLength=1
	// +kubebuilder:validation:items:MaxLength=255
	SecurityGroups []string `json:"securityGroups,omitempty"`
	// The name of a key pair of the user that the controller logs in as.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	KeyPair string `json:"keyPair,omitempty"`
	// Give each server a config drive.
	ConfigDrive bool `json:"configDrive,omitempty"`
	// Boot from a new Cinder volume, which is deleted with its server.
	BootVolume *BootVolume `json:"bootVolume,omitempty"`
	// The name of a Secret in the configured namespace, whose key user-data is given to each new server.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	UserDataSecret string `json:"userDataSecret,omitempty"`
	// Give each server a floating IP on its first port. An empty object is enough.
	FloatingIP *FloatingIP `json:"floatingIP,omitempty"`
	// How Nova places the servers on hosts. With none, there is no server group.
	// +kubebuilder:default=soft-anti-affinity
	// +kubebuilder:validation:Enum=soft-anti-affinity;anti-affinity;soft-affinity;affinity;none
	ServerGroupPolicy string `json:"serverGroupPolicy,omitempty"`
}

// BootVolume is a root disk in Cinder.
type BootVolume struct {
	// +required
	// +kubebuilder:validation:Minimum=1
	SizeGiB int32 `json:"sizeGiB"`
	// The volume type's name or ID.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	Type string `json:"type,omitempty"`
}

// FloatingIP gives each server a public address.
type FloatingIP struct {
	// The external network's name or ID. It is detected if unset.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=255
	Network string `json:"network,omitempty"`
}

// Taint is a Node's taint.
type Taint struct {
	// +required
	// +kubebuilder:validation:MaxLength=317
	Key string `json:"key"`
	// +kubebuilder:validation:MaxLength=63
	Value string `json:"value,omitempty"`
	// +required
	// +kubebuilder:validation:Enum=NoSchedule;PreferNoSchedule;NoExecute
	Effect corev1.TaintEffect `json:"effect"`
}

// RollingUpdate limits how fast servers are replaced or removed.
// +kubebuilder:validation:XValidation:rule="!(self.maxSurge in [0] && self.maxUnavailable in [0])",message="maxSurge and maxUnavailable cannot both be 0"
type RollingUpdate struct {
	// How many servers may exist beyond replicas: a number, or a percentage that is rounded up.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^[0-9]{1,3}%$`
	// +kubebuilder:validation:XValidation:rule="type(self) != int || self >= 0",message="must not be negative"
	MaxSurge *intstr.IntOrString `json:"maxSurge,omitempty"`
	// How many Ready Nodes may be missing from replicas: a number, or a percentage that is rounded down.
	// It is also how many Nodes are drained at a time, though at least one is.
	// +kubebuilder:default=0
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^[0-9]{1,3}%$`
	// +kubebuilder:validation:XValidation:rule="type(self) != int || self >= 0",message="must not be negative"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`
	// How long to wait for a Node's pods to leave, such as 15m. Without it, there is no limit.
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a duration such as 15m"
	DrainTimeout *metav1.Duration `json:"drainTimeout,omitempty"`
}

// Repair says when an unhealthy server is replaced.
type Repair struct {
	// How long a server may be stopped or in ERROR, or its Node NotReady.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a duration such as 10m"
	NotReadyFor *metav1.Duration `json:"notReadyFor,omitempty"`
	// How long a running server may take to register its Node.
	// +kubebuilder:default="20m"
	// +kubebuilder:validation:XValidation:rule="duration(self) > duration('0s')",message="must be a duration such as 20m"
	JoinTimeout *metav1.Duration `json:"joinTimeout,omitempty"`
	// Repair stops while more servers than this are unhealthy: a number, or a percentage that is
	// rounded down to no less than 1.
	// +kubebuilder:default="40%"
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^[0-9]{1,3}%$`
	// +kubebuilder:validation:XValidation:rule="type(self) != int || self >= 1",message="must be at least 1"
	MaxUnhealthy *intstr.IntOrString `json:"maxUnhealthy,omitempty"`
}

// Autoscaling is the range within which the cluster autoscaler sets replicas.
// +kubebuilder:validation:XValidation:rule="self.min <= self.max",message="min must not exceed max"
type Autoscaling struct {
	// +kubebuilder:default=0
	// +kubebuilder:validation:Minimum=0
	Min int32 `json:"min"`
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000
	Max int32 `json:"max"`
}
