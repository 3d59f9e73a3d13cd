package volume

import (
	"context"
	"errors"
	"fmt"
)

// Kind says why an operation did not succeed.
type Kind int

// The kinds of failure. An error from the cloud that needs no explaining has none.
const (
	// NotFound is a volume, snapshot or server that the cloud says does not exist.
	NotFound Kind = iota + 1
	// Exists is a name that belongs to something other than what was asked for.
	Exists
	// Invalid is a request that can never succeed.
	Invalid
	// OutOfRange is a size that cannot be had.
	OutOfRange
	// Blocked is a state that someone or something else must change first.
	Blocked
	// NoZone means that no requested zone can hold the volume.
	NoZone
	// Busy means that another operation holds the name or the volume.
	Busy
	// BadMarker is a marker that a list cannot go on from.
	BadMarker
	// Pending means that the cloud is still at work, and the same request will pick that up.
	Pending
	// Unfinished is a failed create that may have left something, which only a retry will find.
	Unfinished
	// Failed is work that the cloud accepted and then gave up.
	Failed
)

type failure struct {
	error
	kind Kind
}

func (f failure) Unwrap() error { return f.error }

func fail(kind Kind, format string, args ...any) error {
	return failure{error: fmt.Errorf(format, args...), kind: kind}
}

// unfinished marks a create's error as not final. After a final one the sidecar forgets the name, and
// whatever has it would leak.
func unfinished(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || KindOf(err) == Exists {
		return err
	}
	return fail(Unfinished, "%w", err)
}

// KindOf returns the kind of err, or zero.
func KindOf(err error) Kind {
	found, _ := errors.AsType[failure](err)
	return found.kind
}
