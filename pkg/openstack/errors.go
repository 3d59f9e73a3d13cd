package openstack

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/moorline/moorline/pkg/config"
)

// Kind is what a caller needs to know about a failure.
type Kind int

// The kinds of failure.
const (
	// Unknown is an error that did not come from the cloud, or no error.
	Unknown Kind = iota
	// NotFound means that the service itself said that the resource does not exist.
	NotFound
	// Conflict is a clash that waiting will not clear, such as a duplicate.
	Conflict
	// Busy means that another operation on the resource must end first.
	Busy
	// Stale means that the resource changed since the revision that guarded the write.
	Stale
	// Quota is an exhausted quota or limit.
	Quota
	// Invalid is a request that the cloud will never accept.
	Invalid
	// Forbidden is a request that the cloud's policy denies.
	Forbidden
	// Unauthorized is a failed login or a refused token.
	Unauthorized
	// Throttled is a request that a rate limit stopped, ours or the cloud's. It had no effect.
	Throttled
	// Unavailable means no usable answer. A write may or may not have taken effect.
	Unavailable
	// NoService means that the catalog does not list the service.
	NoService
	// Fenced is a write that Options.MayWrite stopped. It was not sent.
	Fenced
)

func (k Kind) String() string {
	return [...]string{"Unknown", "NotFound", "Conflict", "Busy", "Stale", "Quota", "Invalid",
		"Forbidden", "Unauthorized", "Throttled", "Unavailable", "NoService", "Fenced"}[k]
}

const maxMessageBytes = 600

// Error is a failed request.
type Error struct {
	Kind    Kind
	Service Service
	Op      string
	// Status is zero when there was no reply.
	Status int
	// Type is the service's name for the fault, such as Neutron's SecurityGroupRuleExists.
	Type      string
	Message   string
	RequestID string

	retryAfter time.Duration
	// unsent is true when no connection was made, so that even a POST may be repeated.
	unsent   bool
	timedOut bool
	// heldBack is true when the circuit breaker sent nothing, and the error repeats an earlier one.
	heldBack bool
	cause    error
}

func (e *Error) Error() string {
	text := strings.TrimSpace(string(e.Service)+" "+e.Op) + ": "
	if e.Status != 0 {
		text += fmt.Sprintf("HTTP %d: ", e.Status)
	}
	text += e.Message
	if e.RequestID != "" {
		text += " (request " + e.RequestID + ")"
	}
	return text
}

func (e *Error) Unwrap() error { return e.cause }

func (e *Error) asHeldBack() *Error {
	repeated := *e
	repeated.heldBack = true
	return &repeated
}

// tidy makes the message fit for logs and Events: services echo the input that they refuse.
func (e *Error) tidy(secrets ...config.Secret) {
	for _, secret := range secrets {
		if secret != "" {
			e.Message = strings.ReplaceAll(e.Message, string(secret), secret.String())
		}
	}
	e.Message = strings.Join(strings.Fields(e.Message), " ")
	if len(e.Message) > maxMessageBytes {
		e.Message = strings.ToValidUTF8(e.Message[:maxMessageBytes], "") + "..."
	}
}

// KindOf returns the kind of the first cloud error that err wraps.
func KindOf(err error) Kind {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Kind
	}
	return Unknown
}

// TypeOf returns the service's name for the fault, where its Kind is not precise enough.
func TypeOf(err error) string {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Type
	}
	return ""
}

// IsNotFound reports whether the service itself said that the resource does not exist.
func IsNotFound(err error) bool { return KindOf(err) == NotFound }

// IgnoreNotFound suits a delete: what is already gone is no failure.
func IgnoreNotFound(err error) error {
	if IsNotFound(err) {
		return nil
	}
	return err
}

func retryAfterOf(err error) time.Duration {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.retryAfter
	}
	return 0
}
