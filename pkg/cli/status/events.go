package status

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/moorline/moorline/pkg/cli/installation"
)

// lastEvent returns the newest Event about an object that keep accepts.
func (i inspector) lastEvent(ctx context.Context, object metav1.Object, keep func(v1.Event) bool) (v1.Event, bool) {
	list, err := i.Kube.CoreV1().Events(object.GetNamespace()).List(ctx,
		metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(object.GetUID())})
	if err != nil {
		// Events only add to an answer that stands without them.
		return v1.Event{}, false
	}
	events := slices.DeleteFunc(list.Items, func(e v1.Event) bool {
		return e.InvolvedObject.UID != object.GetUID() || !keep(e)
	})
	if len(events) == 0 {
		return v1.Event{}, false
	}
	return slices.MaxFunc(events, func(a, b v1.Event) int { return lastSeen(a).Compare(lastSeen(b)) }), true
}

func lastSeen(event v1.Event) time.Time {
	if event.LastTimestamp.IsZero() {
		return event.CreationTimestamp.Time
	}
	return event.LastTimestamp.Time
}

// addWarning adds what only the controller has seen: a write that the cloud refused.
func (i inspector) addWarning(ctx context.Context, o *Object, object metav1.Object) {
	event, found := i.lastEvent(ctx, object, func(e v1.Event) bool { return e.Type == v1.EventTypeWarning })
	if found && !slices.ContainsFunc(o.Why, func(reason string) bool { return reason == event.Message }) {
		o.because(Failing, "%s (%s, %s ago)",
			event.Message, event.Reason, duration.HumanDuration(time.Since(lastSeen(event))))
	}
}

// explain adds the reasons that any object of the controller manager can have.
func (i inspector) explain(ctx context.Context, o *Object, object metav1.Object) {
	if o.Health == Healthy {
		return
	}
	i.addWarning(ctx, o, object)
	if leader, err := i.Leader(ctx); err == nil && leader == "" {
		o.because(Failing, "%s. %s", installation.NoLeader, installation.NoLeaderFix)
	}
	if i.Policy.ObserveOnly {
		o.because(Failing, "the controller manager runs with --observe-only")
	}
}
