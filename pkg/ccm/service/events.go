package service

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/openstack"
)

// The reasons of the stock Service controller, on which people's alerts are built.
const (
	reasonEnsuring     = "EnsuringLoadBalancer"
	reasonEnsured      = "EnsuredLoadBalancer"
	reasonUpdated      = "UpdatedLoadBalancer"
	reasonDeleting     = "DeletingLoadBalancer"
	reasonDeleted      = "DeletedLoadBalancer"
	reasonSyncFailed   = "SyncLoadBalancerFailed"
	reasonUpdateFailed = "UpdateLoadBalancerFailed"
	reasonDeleteFailed = "DeleteLoadBalancerFailed"
)

const (
	reasonRepaired = "LoadBalancerDriftRepaired"
	reasonPaused   = "LoadBalancerPaused"
	reasonHeld     = "LoadBalancerChangeHeld"
)

const (
	// eventLifetime is the API server's default. A Warning that still holds is given again
	// after it, or kubectl describe would show a stuck Service with no reason.
	eventLifetime = time.Hour
	stepsInEvent  = 5
	// outageKey stands for every way in which the cloud fails to answer.
	outageKey = "outage"
)

var requestID = regexp.MustCompile(`req-[0-9a-f-]{36}`)

// eventLog remembers what a Service's owner has been told and is still true.
type eventLog struct {
	mu   sync.Mutex
	told map[string]time.Time
}

// isNews reports whether the matter should be told now, and takes it that it then is.
func (l *eventLog) isNews(key, eventType string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at, told := l.told[key]; told && (eventType != v1.EventTypeWarning || time.Since(at) < eventLifetime) {
		return false
	}
	if l.told == nil {
		l.told = map[string]time.Time{}
	}
	for old, at := range l.told {
		if time.Since(at) > 2*eventLifetime && len(l.told) > stepsInEvent {
			delete(l.told, old)
		}
	}
	l.told[key] = time.Now()
	return true
}

// keepOnly forgets every other matter, so that it is news if it comes back.
func (l *eventLog) keepOnly(notices []model.Notice) {
	holds := map[string]bool{}
	for _, notice := range notices {
		holds[noticeKey(notice)] = true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.told, func(key string, _ time.Time) bool { return !holds[key] })
}

func (l *eventLog) forget(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.told, key)
}

func noticeKey(notice model.Notice) string {
	return notice.Reason + " " + requestID.ReplaceAllString(notice.Message, "")
}

// failureKey is the same for failures that would tell the reader nothing new.
func failureKey(err error) string {
	if isOutage(err) && openstack.KindOf(err) != openstack.Fenced {
		return outageKey
	}
	return requestID.ReplaceAllString(err.Error(), "")
}

// isOutage reports whether the failure is the cloud's or the login's, and not this Service's.
func isOutage(err error) bool {
	kind := openstack.KindOf(err)
	return kind == openstack.Unavailable || kind == openstack.Throttled || kind == openstack.Unauthorized ||
		kind == openstack.NoService || kind == openstack.Fenced
}

// describeSteps names the first few of total steps.
func describeSteps(steps []model.Step, total int) string {
	steps = steps[:min(len(steps), stepsInEvent)]
	names := make([]string, len(steps))
	for i, step := range steps {
		names[i] = step.String()
	}
	if more := total - len(steps); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, "; ")
}
