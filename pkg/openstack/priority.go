package openstack

import (
	"context"
	"net/http"
)

// Priority decides which request goes first while requests wait for a rate limit.
type Priority int

// The priorities. Requests of one priority go in order of arrival, and none waits for ever.
const (
	// InProgress continues work that has already cost requests. It is the default for writes.
	InProgress Priority = iota
	// NewWork is the default for reads.
	NewWork
	// Polling asks whether accepted work has finished. It gets every tenth turn, and any spare
	// one: results arrive behind any backlog, and polls cannot use up the limit.
	Polling

	priorities = iota
)

type priorityKey struct{}

// WithPriority sets the priority of the reads that are made with the returned context.
func WithPriority(ctx context.Context, priority Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, priority)
}

func priorityOf(request *http.Request) Priority {
	if request.Method != http.MethodGet {
		return InProgress
	}
	if priority, set := request.Context().Value(priorityKey{}).(Priority); set {
		return priority
	}
	return NewWork
}

// continuing is for the later pages of a list, which finish what its first page began.
func continuing(ctx context.Context) context.Context {
	if priority, set := ctx.Value(priorityKey{}).(Priority); set && priority != NewWork {
		return ctx
	}
	return WithPriority(ctx, InProgress)
}
