// Package reload keeps a running process in step with its configuration files.
package reload

import (
	"context"
	"maps"
	"math"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
)

const (
	// The files are polled, and compared by their parsed content. That covers every way in which
	// they can change (a Secret's symlink swap, a rename, an edit in place) and every file
	// that they name.
	pollInterval = 2 * time.Second

	applyTimeout = 30 * time.Second
)

// retryBackoff spaces the attempts at a refused change. A new credential may reach us before
// Keystone knows it.
func retryBackoff() wait.Backoff {
	return wait.Backoff{Duration: 5 * time.Second, Factor: 2, Cap: time.Minute, Steps: math.MaxInt}
}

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

// ApplyFunc switches to a new configuration. If it fails, it must leave working settings in use.
type ApplyFunc func(context.Context, *config.Config) error

// Watch calls apply, one call at a time, whenever the configuration in the files changes, until
// ctx ends.
func Watch(ctx context.Context, source config.Source, current *config.Config, apply ApplyFunc) {
	w := watcher{source: source, apply: apply, inUse: current, seen: reading{config: current}, handled: true}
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
	apply  ApplyFunc
	inUse  *config.Config

	seen reading
	// handled is true when nothing more is to be done about seen.
	handled bool
	backoff wait.Backoff
	// retryAt is zero until seen has been refused.
	retryAt time.Time
}

func (w *watcher) poll(ctx context.Context) {
	loaded, warnings, err := w.source.Load()
	if now := (reading{loaded, err}); !reflect.DeepEqual(now, w.seen) {
		// Act only on what two polls agree on: a file may be half written, and a swap may
		// fall between the reads of two files.
		w.seen, w.handled, w.backoff, w.retryAt = now, false, retryBackoff(), time.Time{}
		return
	}
	if w.handled || time.Now().Before(w.retryAt) {
		return
	}
	if w.retryAt.IsZero() {
		logWarnings(ctx, warnings)
	}
	if err != nil {
		w.handled = true
		refuse(ctx, err)
		return
	}
	w.try(ctx, loaded)
}

// try applies next even if it equals inUse, as a refused change may have been applied in part.
func (w *watcher) try(ctx context.Context, next *config.Config) {
	limited, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := w.apply(limited, next)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.retryAt = time.Now().Add(w.backoff.Step())
		refuse(ctx, err)
	default:
		newLogin := !maps.Equal(next.Clouds, w.inUse.Clouds)
		if newLogin {
			credentialsLoaded.SetToCurrentTime()
		}
		w.inUse, w.handled = next, true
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
