package simulation

import (
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/moorline/moorline/tests/framework/fakekube"
)

// guarantee is one of those that a run checks.
type guarantee string

const (
	onlyOurs      guarantee = "1 (nothing that is not ours is written to)"
	nothingLost   guarantee = "2 (no volume, data or Node is lost)"
	neverOpen     guarantee = "3 (a restricted or internal Service is never open)"
	converges     guarantee = "4 (the cloud comes to match the cluster)"
	addressStable guarantee = "5 (a public address does not change unasked)"
	keepsServing  guarantee = "6 (a Service keeps serving through a failed edit)"
	keepsUp       guarantee = "7 (pools keep up while Nodes change)"
	shutsOut      guarantee = "8 (a settled Service admits nobody whom it excludes)"
	drainsFirst   guarantee = "9 (a member is drained before it goes)"
	gatesPods     guarantee = "10 (a pod becomes ready only once it is a member)"
)

// journal is the story of a run. It stops at the first violation, since what follows proves nothing.
// It is also the controllers' Event recorder.
type journal struct {
	record.EventRecorder
	start    time.Time
	warnings sync.Map

	mu      sync.Mutex
	result  outcome
	repeats map[string]int
}

func (j *journal) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// Lines about the product are indented. Those that it repeats without end are left out.
	text := fmt.Sprintf(format, args...)
	if text[0] != ' ' {
		clear(j.repeats)
	}
	if j.repeats[text]++; j.result.broken == "" && j.repeats[text] <= 2 {
		j.result.log = append(j.result.log, fmt.Sprintf("%8.2f %.400s", time.Since(j.start).Seconds(), text))
	}
}

func (j *journal) violate(broken guarantee, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.result.broken == "" {
		j.result.broken = broken
		j.result.violation = fmt.Sprintf("guarantee %s at %.2f: %s",
			broken, time.Since(j.start).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (j *journal) outcome() outcome {
	j.mu.Lock()
	defer j.mu.Unlock()
	return outcome{broken: j.result.broken, violation: j.result.violation, log: slices.Clone(j.result.log)}
}

func (j *journal) failed() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.result.broken != ""
}

func (j *journal) Event(object runtime.Object, kind, reason, message string) {
	j.Eventf(object, kind, reason, "%s", message)
}

func (j *journal) Eventf(object runtime.Object, kind, reason, format string, args ...any) {
	fields := fakekube.Meta(object)
	if reference, isReference := object.(*v1.ObjectReference); isReference {
		fields = &metav1.ObjectMeta{Name: reference.Name, UID: reference.UID}
	}
	if kind == v1.EventTypeWarning {
		j.warnings.Store(string(fields.GetUID())+reason, true)
		j.note("  event %s %s: %s", fields.GetName(), reason, fmt.Sprintf(format, args...))
	}
}

// raised reports whether the object has had a Warning with that reason.
func (j *journal) raised(uid, reason string) bool {
	_, found := j.warnings.Load(uid + reason)
	return found
}

func (j *journal) forget() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.result.log, j.repeats = nil, map[string]int{}
	j.warnings.Clear()
}
