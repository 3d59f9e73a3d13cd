package csi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

var (
	operationDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "moorline_csi_operation_duration_seconds",
		Help:    "How long CSI calls took, by method and gRPC code.",
		Buckets: []float64{0.01, 0.1, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 180},
	}, []string{"method", "code"})

	operationsInFlight = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "moorline_csi_operations_in_flight",
		Help: "CSI calls that are running, by method.",
	}, []string{"method"})
)

func init() { legacyregistry.MustRegister(operationDuration, operationsInFlight) }

// ServeMetrics answers /metrics and /healthz in plain HTTP until ctx ends.
func ServeMetrics(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", legacyregistry.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("ok\n")) })
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving metrics: %w", err)
	}
	return nil
}
