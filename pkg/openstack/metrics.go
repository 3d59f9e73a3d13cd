package openstack

import (
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The reasons for which a request is held back.
const (
	reasonRateLimit = "rate_limit"
	reasonCloud     = "cloud"
	reasonBackoff   = "backoff"
)

// The openstack_ names are those of cloud-provider-openstack, so that dashboards carry over.
var (
	requestDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name: "openstack_api_request_duration_seconds",
		Help: "Time that one request to OpenStack took.",
	}, []string{"request"})
	requests = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "openstack_api_requests_total",
		Help: "Requests sent to OpenStack; each retry and page counts.",
	}, []string{"request"})
	requestErrors = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "openstack_api_request_errors_total",
		Help: "Requests to OpenStack that failed. A service's own \"not found\" is an answer, not a failure.",
	}, []string{"request"})
	throttled = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "moorline_openstack_throttled_total",
		Help: "Requests held back, by reason: rate_limit (ours), cloud (HTTP 429) or backoff (an outage or " +
			"Retry-After).",
	}, []string{"service", "reason"})
	rateLimit = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "moorline_openstack_rate_limit",
		Help: "Requests a second that are sent to a service at most. It falls when the service answers 429.",
	}, []string{"service"})
	credentialExpiry = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "moorline_credentials_expiry_timestamp_seconds",
		Help: "When the application credential in use expires. Absent if it does not.",
	}, []string{"credential"})
)

func init() {
	legacyregistry.MustRegister(requestDuration, requests, requestErrors, throttled, rateLimit, credentialExpiry)
}

func observe(op string, started time.Time, err error) {
	requestDuration.WithLabelValues(op).Observe(time.Since(started).Seconds())
	requests.WithLabelValues(op).Inc()
	if IgnoreNotFound(err) != nil {
		requestErrors.WithLabelValues(op).Inc()
	}
}
