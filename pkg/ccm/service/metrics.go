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
	passes       *metrics.CounterVec
	passErrors   *metrics.CounterVec
	passSeconds  *metrics.HistogramVec
	converge     *metrics.HistogramVec
	driftChecks  *metrics.CounterVec
	driftRepairs *metrics.Counter
	held         *metrics.CounterVec
	services     *metrics.GaugeVec
}

// sharedMetrics registers on first use: the registry is one per process.
var sharedMetrics = sync.OnceValue(func() *controllerMetrics {
	m := &controllerMetrics{
		passes: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_total",
			Help: "Passes over a Service's load balancer.",
		}, []string{"operation"}),
		passErrors: metrics.NewCounterVec(&metrics.CounterOpts{
			Name: "cloudprovider_openstack_reconcile_errors_total",
			Help: "Passes over a Service's load balancer that failed. Waiting for the cloud is not failing.",
		}, []string{"operation"}),
		passSeconds: metrics.NewHistogramVec(&metrics.HistogramOpts{
			Name: "cloudprovider_openstack_reconcile_duration_seconds",
			Help: "Duration of one pass over a Service's load balancer.",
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
			Help: "Passes that a brake stopped before a write.",
		}, []string{"brake"}),
		services: metrics.NewGaugeVec(&metrics.GaugeOpts{
			Name: "moorline_loadbalancer_services",
			Help: "Services of type LoadBalancer, by the outcome of their last pass.",
		}, []string{"state"}),
	}
	legacyregistry.MustRegister(m.passes, m.passErrors, m.passSeconds, m.converge, m.driftChecks, m.driftRepairs,
		m.held, m.services)
	m.startAtZero()
	return m
})

// startAtZero creates every series, since rate() misses the step from absent to one.
func (m *controllerMetrics) startAtZero() {
	for _, op := range []operation{operationEnsure, operationUpdate, operationDelete} {
		m.passes.WithLabelValues(string(op))
		m.passErrors.WithLabelValues(string(op))
		m.converge.WithLabelValues(string(op))
	}
	for _, result := range []string{checkOK, checkError} {
		m.driftChecks.WithLabelValues(result)
	}
	for _, name := range []brake{brakePaused, brakeObserveOnly, brakeDeletionLimit} {
		m.held.WithLabelValues(string(name))
	}
	for _, name := range []state{stateReady, stateWaiting, stateFailing, stateHeld} {
		m.services.WithLabelValues(string(name))
	}
}

func (m *controllerMetrics) countPass(op operation, start time.Time, err error) {
	m.passes.WithLabelValues(string(op)).Inc()
	m.passSeconds.WithLabelValues(string(op)).Observe(time.Since(start).Seconds())
	if err != nil {
		m.passErrors.WithLabelValues(string(op)).Inc()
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
