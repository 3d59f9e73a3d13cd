// Package nodeevent raises Warnings on Nodes from loops that run every few seconds.
package nodeevent

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/record"
)

// quietPeriod is well under the hour for which an Event is kept, so a lasting fault stays visible.
const quietPeriod = 10 * time.Minute

// Recorder repeats a Warning for one Node and reason at most every ten minutes.
type Recorder struct {
	recorder record.EventRecorder
	recent   *cache.Expiring
}

// New wraps recorder.
func New(recorder record.EventRecorder) *Recorder {
	return &Recorder{recorder: recorder, recent: cache.NewExpiring()}
}

// Warn raises a Warning unless it was raised lately. A Node with no name is a stand-in made
// from a provider ID, and gets none.
func (r *Recorder) Warn(node *v1.Node, reason, format string, args ...any) {
	key := [3]string{node.Name, string(node.UID), reason}
	if _, repeated := r.recent.Get(key); repeated || node.Name == "" {
		return
	}
	r.recent.Set(key, struct{}{}, quietPeriod)
	r.recorder.Eventf(node, v1.EventTypeWarning, reason, format, args...)
}
