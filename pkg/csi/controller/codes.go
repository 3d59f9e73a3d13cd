package controller

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/cinder"
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// toStatus gives an error of the rules or of the cloud its code. Nil stays nil.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codeOf(err), err.Error()+remedyFor(err))
}

// remedyFor says what to do about the refusals that any request to the cloud can meet.
func remedyFor(err error) string {
	refusal, ok := errors.AsType[*openstack.Error](err)
	switch {
	case !ok:
		return ""
	case refusal.Kind == openstack.Quota && refusal.Service == openstack.Compute:
		return ". The server takes no more disks: move the pod to another Node, " +
			"and set [BlockStorage] node-volume-attach-limit so that the scheduler knows the limit"
	case refusal.Kind == openstack.Quota:
		return ". Ask for less, delete what the project does not need, or have the quota raised"
	case refusal.Kind == openstack.Forbidden && volume.KindOf(err) != volume.Blocked:
		return ". The cloud's policy denies this to the user in cloud.conf: ask its administrator which role it takes"
	}
	return ""
}

func codeOf(err error) codes.Code {
	switch volume.KindOf(err) {
	case volume.NotFound:
		return codes.NotFound
	case volume.Exists:
		return codes.AlreadyExists
	case volume.Invalid:
		return codes.InvalidArgument
	case volume.OutOfRange:
		return codes.OutOfRange
	case volume.Blocked:
		return codes.FailedPrecondition
	case volume.NoZone:
		return codes.ResourceExhausted
	case volume.Busy, volume.BadMarker:
		return codes.Aborted
	case volume.Pending:
		return codes.DeadlineExceeded
	case volume.Unfinished:
		return codes.Unavailable
	case volume.Failed:
		return codes.Internal
	default:
		return cloudCode(err)
	}
}

// cloudCode answers Unavailable unless the cloud has clearly said no. The sidecars take most
// other codes to mean that nothing was created, and stop looking after it.
func cloudCode(err error) codes.Code {
	if errors.Is(err, cinder.ErrTooOld) {
		return codes.FailedPrecondition
	}
	if errors.Is(err, context.Canceled) {
		return codes.Canceled
	}
	switch openstack.KindOf(err) {
	case openstack.NotFound:
		return codes.NotFound
	case openstack.Quota:
		return codes.ResourceExhausted
	case openstack.Invalid:
		return codes.InvalidArgument
	case openstack.Conflict:
		return codes.FailedPrecondition
	case openstack.Forbidden:
		return codes.PermissionDenied
	default:
		return codes.Unavailable
	}
}
