package service

import (
	"sync"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// operation is a metric label. Its values are those of cloud-provider-openstack.
type operation string

const (
	operationEnsure operation = "loadbalancer_ensure"
	operationUpdate operation = "loadbalancer_update"
	operationDelete operation = "loadbalancer_delete"
)

type controllerMetrics struct {
	reconciles       *metrics.CounterVec
	reconcileErrors  *metrics.CounterVec
	reconcileSeconds *metrics.HistogramVec
	converge         *metrics.HistogramVec
	driftChecks      *metrics.CounterVec
	driftRepairs     *metrics.Counter
	held             *metrics.CounterVec
	services         *metrics.GaugeVec
}

// sharedMetrics registers on first use: the registry is one per process.
var sharedMetrics = sync.OnceValue(func() *controllerMetrics {
	m := &controllerMetrics{
		reconciles: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_total",
			Help: "Reconciles of a Service's load balancer.",
		}, []string{"operation"}),
		reconcileErrors: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_errors_total",
			Help: "Reconciles of a Service's load balancer that failed. Waiting for the cloud is not failing.",
		}, []string{"operation"}),
		reconcileSeconds: metrics.NewHistogramVec(&metrics.HistogramOpts{
			Name: "cloudprovider_openstack_reconcile_duration_seconds",
			Help: "Duration of one reconcile of a Service's load balancer.",
			Buckets: []float64{
				0.01, 0.05, 0.1, 0.5, 1, 2.5, 5, 7.5, 10, 12.5, 15, 17.5, 20, 22.5, 25, 27.5, 30, 50, 75, 100, 1000,
			},
		}, []string{"operation"}),
		converge: metrics.NewHistogramVec(&metrics.HistogramOpts{
			Name:    "moorline_loadbalancer_converge_seconds",
			Help:    "Time from noticing a change until the cloud matches it, waits and retries included.",
			Buckets: []float64{1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600},
		}, []string{"operation"}),
		driftChecks: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "moorline_loadbalancer_drift_checks_total",
			Help: "Periodic comparisons of all load balancers with the cloud.",
		}, []string{"result"}),
		driftRepairs: metrics.NewCounter(&metrics.CounterOpts{
			Name: "moorline_loadbalancer_drift_repairs_total",
			Help: "Load balancers restored after a change that was made outside the cluster.",
		}),
		held: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "moorline_loadbalancer_held_total",
			Help: "Reconciles that a pause, --observe-only or the deletion limit kept from writing.",
		}, []string{"brake"}),
		services: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "moorline_loadbalancer_services",
			Help: "Services of type LoadBalancer, by the outcome of their last reconcile.",
		}, []string{"state"}),
	}
	legacyregistry.MustRegister(m.reconciles, m.reconcileErrors, m.reconcileSeconds, m.converge, m.driftChecks,
		m.driftRepairs, m.held, m.services)
	m.startAtZero()
	return m
})

// startAtZero creates every series, since rate() misses the step from absent to one.
func (m *controllerMetrics) startAtZero() {
	for _, op := range []operation{operationEnsure, operationUpdate, operationDelete} {
		m.reconciles.WithLabelValues(string(op))
		m.reconcileErrors.WithLabelValues(string(op))
		m.converge.WithLabelValues(string(op))
	}
	for _, result := range []string{checkOK, checkError} {
		m.driftChecks.WithLabelValues(result)
	}
	for _, name := range []holdReason{heldByPause, heldByObserveOnly, heldByDeletionLimit} {
		m.held.WithLabelValues(string(name))
	}
	for _, name := range []state{stateReady, stateWaiting, stateFailing, stateHeld} {
		m.services.WithLabelValues(string(name))
	}
}

func (m *controllerMetrics) countReconcile(op operation, start time.Time, err error) {
	m.reconciles.WithLabelValues(string(op)).Inc()
	m.reconcileSeconds.WithLabelValues(string(op)).Observe(time.Since(start).Seconds())
	if err != nil {
		m.reconcileErrors.WithLabelValues(string(op)).Inc()
	}
}

// moveService counts a Service under its new state. The empty state is not counted.
func (m *controllerMetrics) moveService(from, to state) {
	if from != "" {
		m.services.WithLabelValues(from.label()).Dec()
	}
	if to != "" {
		m.services.WithLabelValues(to.label()).Inc()
	}
}
