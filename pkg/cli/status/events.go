package status

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cli/installation"
)

// sidecarRetryLimit is a little more than the longest back-off of the CSI sidecars, which repeat a
// Warning at each try. An older one is about something that has since been cured.
const sidecarRetryLimit = 6 * time.Minute

// eventLifetime is how long the controller manager takes to repeat a Warning that still holds.
const eventLifetime = time.Hour

// readEvents returns the Events of each object by its UID, the newest last. They only add to an answer
// that stands without them, so an error leaves them out.
func (i inspector) readEvents(ctx context.Context) map[string][]v1.Event {
	i.Progress("Events")
	var events []v1.Event
	for _, kind := range []string{"Service", "PersistentVolumeClaim", "PersistentVolume", "Node", v1alpha1.Kind} {
		namespace := ""
		if kind == "Service" || kind == "PersistentVolumeClaim" {
			namespace = i.query.Namespace
		}
		options := metav1.ListOptions{FieldSelector: "involvedObject.kind=" + kind}
		if list, err := i.Kube.CoreV1().Events(namespace).List(ctx, options); err == nil {
			events = append(events, list.Items...)
		}
	}
	slices.SortStableFunc(events, func(a, b v1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
	return groupBy(events, func(e v1.Event) string { return string(e.InvolvedObject.UID) })
}

func lastSeen(event v1.Event) time.Time {
	if event.LastTimestamp.IsZero() {
		return event.CreationTimestamp.Time
	}
	return event.LastTimestamp.Time
}

// standingWarning returns the object's last Warning, unless an Event has since reported success.
func (i inspector) standingWarning(object metav1.Object) (v1.Event, bool) {
	for _, event := range slices.Backward(i.events()[string(object.GetUID())]) {
		switch event.Reason {
		case "EnsuredLoadBalancer", "UpdatedLoadBalancer", "LoadBalancerDriftRepaired", "ProvisioningSucceeded",
			"VolumeResizeSuccessful",
			"FileSystemResizeSuccessful":
			return v1.Event{}, false
		}
		if event.Type == v1.EventTypeWarning {
			return event, true
		}
	}
	return v1.Event{}, false
}

// addWarning adds what only the controller has seen: a write that the cloud refused.
func (i inspector) addWarning(o *Object, object metav1.Object, maxAge time.Duration) (added bool) {
	event, found := i.standingWarning(object)
	age := time.Since(lastSeen(event))
	if added = found && age <= maxAge && !slices.Contains(o.Why, event.Message); added {
		o.because(Failing, "%s (%s, %s ago)", event.Message, event.Reason, duration.HumanDuration(age))
	}
	return added
}

func (i inspector) addRecentWarning(o *Object, object metav1.Object) {
	i.addWarning(o, object, sidecarRetryLimit)
}

// explain adds the reasons that any object of the controller manager can have.
func (i inspector) explain(o *Object, object metav1.Object) {
	if o.Health == Waiting {
		i.addRecentWarning(o, object)
	}
	i.explainController(o)
}

// explainController says so if nothing will act on an object that needs it.
func (i inspector) explainController(o *Object) {
	if o.Health == Healthy || o.Health == Unknown {
		return
	}
	if leader, err := i.leader(); err == nil && leader == "" && i.ElectsLeader() {
		o.because(Failing, "%s. %s", i.NoLeader(), installation.NoLeaderFix)
	}
	if i.Policy.ObserveOnly {
		o.because(Failing, "the controller manager runs with --observe-only")
	}
}
