package reload

import (
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

const (
	success = "success"
	failure = "failure"
)

var (
	reloads = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "moorline_config_reloads_total",
		Help: "Attempts to use a changed configuration, by result.",
	}, []string{"result"})
	lastReloadSuccessful = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "moorline_config_last_reload_successful",
		Help: "1 if the configuration on disk is in use, 0 if it was refused and the last good one is.",
	})
	credentialsLoaded = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "moorline_credentials_loaded_timestamp_seconds",
		Help: "When this process began to use its present cloud credentials. 0 if it has none.",
	})
)

func init() {
	legacyregistry.MustRegister(reloads, lastReloadSuccessful, credentialsLoaded)
	// A counter that appears with its first failure shows no increase.
	reloads.WithLabelValues(success)
	reloads.WithLabelValues(failure)
}
