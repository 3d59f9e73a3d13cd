// Package reload keeps a running process in step with its configuration files.
package reload

import (
	"context"
	"maps"
	"reflect"
	"time"

	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
)

const (
	// The files are polled, and compared by what they say. That covers every way in which
	// they can change (a Secret's symlink swap, a rename, an edit in place) and every file
	// that they name.
	pollInterval = 2 * time.Second

	// A new credential may reach us before Keystone knows it, so a refusal is tried again.
	firstRetry = 5 * time.Second
	lastRetry  = time.Minute

	applyTimeout = 30 * time.Second
)

// Load reads the configuration at start and logs its warnings.
func Load(ctx context.Context, source config.Source) (*config.Config, error) {
	loaded, warnings, err := source.Load()
	logWarnings(ctx, warnings)
	if err != nil {
		return nil, err
	}
	lastReloadSuccessful.Set(1)
	if len(loaded.Clouds) > 0 {
		credentialsLoaded.SetToCurrentTime()
	}
	return loaded, nil
}

// Watch calls apply, one call at a time, whenever the files come to say something other than
// current, until ctx ends. If apply returns an error it must leave working settings in use.
func Watch(ctx context.Context, source config.Source, current *config.Config, apply func(
	context.Context, *config.Config,
) error) {
	w := watcher{source: source, apply: apply, inUse: current, seen: reading{config: current}, settled: true}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			w.poll(ctx)
		}
	}
}

// reading is the outcome of one load.
type reading struct {
	config *config.Config
	err    error
}

type watcher struct {
	source config.Source
	apply  func(context.Context, *config.Config) error
	inUse  *config.Config

	seen reading
	// settled is true when nothing more is to be done about seen.
	settled bool
	// retryDelay is zero until seen has been refused.
	retryDelay time.Duration
	retryAt    time.Time
}

func (w *watcher) poll(ctx context.Context) {
	loaded, warnings, err := w.source.Load()
	if now := (reading{loaded, err}); !reflect.DeepEqual(now, w.seen) {
		// Act only on what two polls agree on: a file may be half written, and a swap may
		// fall between the reads of two files.
		w.seen, w.settled, w.retryDelay, w.retryAt = now, false, 0, time.Time{}
		return
	}
	if w.settled || time.Now().Before(w.retryAt) {
		return
	}
	if w.retryDelay == 0 {
		logWarnings(ctx, warnings)
	}
	if err != nil {
		w.settled = true
		refuse(ctx, err)
		return
	}
	w.try(ctx, loaded)
}

// try applies even what equals inUse, as a refused change may have been applied in part.
func (w *watcher) try(ctx context.Context, next *config.Config) {
	limited, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := w.apply(limited, next)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.retryDelay = min(max(2*w.retryDelay, firstRetry), lastRetry)
		w.retryAt = time.Now().Add(w.retryDelay)
		refuse(ctx, err)
	default:
		newLogin := !maps.Equal(next.Clouds, w.inUse.Clouds)
		if newLogin {
			credentialsLoaded.SetToCurrentTime()
		}
		w.inUse, w.settled = next, true
		reloads.WithLabelValues(success).Inc()
		lastReloadSuccessful.Set(1)
		klog.FromContext(ctx).Info("Configuration reloaded", "loginChanged", newLogin)
	}
}

func refuse(ctx context.Context, err error) {
	reloads.WithLabelValues(failure).Inc()
	lastReloadSuccessful.Set(0)
	klog.FromContext(ctx).Error(err, "The new configuration does not work; the last good one stays in use")
}

func logWarnings(ctx context.Context, warnings []config.Problem) {
	for _, warning := range warnings {
		klog.FromContext(ctx).Info("Configuration warning", "problem", warning.String())
	}
}
