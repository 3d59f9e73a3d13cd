// Package model holds the plain values that the load balancer engine decides with: what a
// Service should have, what the cloud has, and the steps between the two. It does no I/O.
package model

import "fmt"

// Class says what clients notice when a step is applied.
type Class string

// The classes, from harmless to harmful.
const (
	// Seamless steps fail no request.
	Seamless Class = "seamless"
	// Resets steps drop open connections.
	Resets Class = "resets"
	// Gap steps cause a short outage or a new address.
	Gap Class = "gap"
)

// Step is one write to the cloud.
type Step struct {
	// Summary is an imperative phrase, such as "create listener TCP:80".
	Summary string
	Class   Class
	// Destructive steps delete or replace something. The brake on drift repair counts them.
	Destructive bool
	// Chain groups the steps that depend on one another. When the cloud refuses a step, those
	// whose Chain starts with its own are skipped and the rest go on; so "" skips all.
	Chain string
	// Optional steps may be refused without keeping a Service from getting its address.
	Optional bool
	// Action is the write itself, understood by the package that planned it.
	Action Action
}

// Action is the typed content of a step.
type Action interface {
	// Resource names the kind of resource written to, such as "listener".
	Resource() string
}

// String gives the summary and the class.
func (s Step) String() string { return fmt.Sprintf("%s (%s)", s.Summary, s.Class) }

// Notice is something the Service's owner should know. It becomes an Event.
type Notice struct {
	// Type is "Normal" or "Warning".
	Type    string
	Reason  string
	Message string
}

// Normal makes a notice that asks for nothing.
func Normal(reason, format string, args ...any) Notice {
	return Notice{Type: "Normal", Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Warning makes a notice about something that is not as the Service asks.
func Warning(reason, format string, args ...any) Notice {
	return Notice{Type: "Warning", Reason: reason, Message: fmt.Sprintf(format, args...)}
}
