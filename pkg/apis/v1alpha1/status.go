package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The types of a group's conditions.
const (
	// Available is true when the group has as many Ready Nodes as replicas.
	Available = "Available"
	// Ready is true when exactly the wanted servers exist and all of them run.
	Ready = "Ready"
	// Progressing is true while servers are being added, repaired or removed.
	Progressing = "Progressing"
)

// Status is what a group has. A member is written here before anything is made for it, so that
// a restarted controller can finish the work.
type Status struct {
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Servers that exist, in any state.
	Replicas int32 `json:"replicas"`
	// Running servers whose Node is Ready.
	AvailableReplicas int32 `json:"availableReplicas"`
	// Servers that are ACTIVE with all their ports and addresses.
	ReadyReplicas int32 `json:"readyReplicas"`
	// Servers made from an earlier spec.
	OutdatedReplicas int32 `json:"outdatedReplicas"`
	// Servers that could not be built in maxAttempts tries.
	FailedReplicas int32 `json:"failedReplicas"`
	// Servers that have registered as Nodes.
	Nodes int32 `json:"nodes"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Each server with its ports and floating IP.
	Members []Member `json:"members,omitempty"`
	// The number in the newest member's name. Names are never used twice.
	LastOrdinal int64 `json:"lastOrdinal,omitempty"`
	// Names of the server groups that this group may have to delete.
	ServerGroups []string `json:"serverGroups,omitempty"`
	// Servers built in a row during the present scale-up. Each lets more be built at once.
	SuccessfulBuilds int32 `json:"successfulBuilds,omitempty"`
	// Set while a quota is used up.
	QuotaBackoff *QuotaBackoff `json:"quotaBackoff,omitempty"`
	// The value of the annotation moorline.io/retry that was last acted on.
	ObservedRetry string `json:"observedRetry,omitempty"`
	// Why unhealthy servers are not being replaced, if they are not.
	RepairStopped string `json:"repairStopped,omitempty"`
}

// QuotaBackoff delays creates after the cloud has refused one for lack of quota.
type QuotaBackoff struct {
	// When the next create is tried.
	Until metav1.Time `json:"until"`
	// The length of the present delay, which doubles.
	Seconds int32  `json:"seconds"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Phase is where a member is in its life.
// +kubebuilder:validation:Enum=Pending;Building;Running;Impaired;Failed;Removing
type Phase string

// The phases.
const (
	Pending  Phase = "Pending"
	Building Phase = "Building"
	Running  Phase = "Running"
	// Impaired is a server that was built, but is stopped, in ERROR, or lacks a port or an address.
	Impaired Phase = "Impaired"
	// Failed has used up its tries. It counts as a replica so that no more are made.
	Failed Phase = "Failed"
	// Removing is final: a member never leaves it.
	Removing Phase = "Removing"
)

// Member is one server of a group, with its ports and floating IP.
type Member struct {
	// +required
	Name string `json:"name"`
	// +required
	Phase   Phase  `json:"phase"`
	Message string `json:"message,omitempty"`
	Zone    string `json:"zone,omitempty"`
	Node    string `json:"node,omitempty"`
	// The provider ID of its Node.
	ProviderID string `json:"providerID,omitempty"`
	// The fixed addresses in the order of the networks, then the floating one.
	Addresses []string `json:"addresses,omitempty"`
	// A hash of the spec that the server was made from.
	Template string `json:"template,omitempty"`
	// Which try this server is, from 1. It is 0 once the server has been built.
	Attempt int32 `json:"attempt,omitempty"`
	// How many unhealthy servers in a row this one replaces. It is 0 once its Node has been Ready.
	Repairs  int32  `json:"repairs,omitempty"`
	ServerID string `json:"serverID,omitempty"`
	// One for each network, and empty while that port is missing.
	PortIDs      []string `json:"portIDs,omitempty"`
	FloatingIPID string   `json:"floatingIPID,omitempty"`
	// When a create was sent whose outcome is not known.
	UnconfirmedSince *metav1.Time `json:"unconfirmedSince,omitempty"`
	// Since when the built server has had no Ready Node.
	UnhealthySince *metav1.Time `json:"unhealthySince,omitempty"`
	// When the drain of its Node began.
	DrainingSince *metav1.Time `json:"drainingSince,omitempty"`
	// When the drain ended, and the wait for the load balancers began.
	DrainedAt *metav1.Time `json:"drainedAt,omitempty"`
}
