package plan

import "strings"

// Action is a kind of write.
type Action string

// The actions, each worded to go before the name of its subject.
const (
	CreateServerGroup Action = "create server group"
	DeleteServerGroup Action = "delete server group"
	CreatePort        Action = "create port"
	TagPort           Action = "tag port"
	AttachPort        Action = "attach port"
	DeletePort        Action = "delete port"
	CreateFloatingIP  Action = "allocate a floating IP for"
	TagFloatingIP     Action = "tag floating IP"
	BindFloatingIP    Action = "bind floating IP"
	DeleteFloatingIP  Action = "release floating IP"
	CreateServer      Action = "create server"
	DeleteServer      Action = "delete server"
	UpdateNode        Action = "update the labels and taints of Node"
	DrainNode         Action = "cordon and drain Node"
	AwaitPools        Action = "wait for the load balancers to drop Node"
)

// Step is one change. A member's steps run in order, and stop at the first that cannot finish.
type Step struct {
	Action Action
	// Member is empty for a step on a server group.
	Member string
	// Name is the subject's name or address, and ID its ID if it exists.
	Name, ID string
	// Network is the index in spec.networks of a port to create.
	Network int
	// Tags are those to add.
	Tags []string
	// Overdue is true if a drain, or the wait for the load balancers, has run out of time.
	Overdue bool
}

func (s Step) String() string { return strings.TrimSpace(string(s.Action) + " " + s.Name) }

// Creates reports whether the step makes something, and so must not be repeated blindly.
func (s Step) Creates() bool {
	return s.Action == CreatePort || s.Action == CreateFloatingIP || s.Action == CreateServer ||
		s.Action == CreateServerGroup
}

// OnNode reports whether the step concerns Kubernetes, not the cloud.
func (s Step) OnNode() bool {
	return s.Action == UpdateNode || s.Action == DrainNode || s.Action == AwaitPools
}
