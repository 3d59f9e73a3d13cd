package csi

import (
	"context"
	"fmt"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// observe logs and measures each call. It never logs a whole request: besides its secrets, the
// specification warns that mount flags may be sensitive.
func observe(base klog.Logger) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		method := path.Base(info.FullMethod)
		logger := base.WithValues(subject(method, req)...)
		logger.V(5).Info("Call started")

		started := time.Now()
		operationsInFlight.WithLabelValues(method).Inc()
		reply, err := handler(klog.NewContext(ctx, logger), req)
		operationsInFlight.WithLabelValues(method).Dec()
		code, took := status.Code(err), time.Since(started)
		operationDuration.WithLabelValues(method, code.String()).Observe(took.Seconds())

		switch code {
		case codes.OK:
			logger.V(4).Info("Call succeeded", "took", took)
		case codes.Aborted, codes.Canceled:
			logger.V(3).Info("Call ended early", "code", code.String(), "err", err)
		default:
			logger.Error(err, "Call failed", "took", took)
		}
		return reply, err
	}
}

func announce(onControllerCall func()) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		if onControllerCall != nil && strings.HasPrefix(info.FullMethod, "/csi.v1.Controller/") {
			onControllerCall()
		}
		return handler(ctx, req)
	}
}

// subject returns the log values that say what a call is about.
func subject(method string, req any) []any {
	values := []any{"method", method}
	add := func(key, value string) {
		if value != "" {
			values = append(values, key, fmt.Sprintf("%.256s", value))
		}
	}
	if r, ok := req.(interface{ GetName() string }); ok {
		add("name", r.GetName())
	}
	if r, ok := req.(interface{ GetVolumeId() string }); ok {
		add("volume", r.GetVolumeId())
	}
	if r, ok := req.(interface{ GetSnapshotId() string }); ok {
		add("snapshot", r.GetSnapshotId())
	}
	if r, ok := req.(interface{ GetNodeId() string }); ok {
		add("node", r.GetNodeId())
	}
	return values
}

// recoverPanic keeps one bad call from ending the others, which may be in the middle of a mkfs.
func recoverPanic(
	ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (reply any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(nil, "Call panicked", "cause", cause, "stack", string(debug.Stack()))
			err = status.Error(codes.Internal, "the driver has a bug; its log has the details")
		}
	}()
	return handler(ctx, req)
}
