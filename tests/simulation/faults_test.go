package simulation

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// staleness is how far behind a stale list is.
const staleness = 5 * time.Second

func serviceFor(target int) fakecloud.Service {
	return []fakecloud.Service{
		fakecloud.LoadBalancing, fakecloud.Network, fakecloud.BlockStorage, fakecloud.Compute, fakecloud.KeyManager,
	}[target%5]
}

func (w *world) inject(fault fakecloud.Fault) {
	zeroFields := regexp.MustCompile(`\w+:(0s?|false|<nil>|)( |\B)`)
	w.journal.note("fault: %s", zeroFields.ReplaceAllString(fmt.Sprintf("%+v", fault), ""))
	w.faulty = true
	w.cloud.Inject(fault)
}

func (w *world) crashAfterWrite(target, variant int) {
	if variant%8 == 7 {
		w.crash([]string{"manager", "plugin"}[target%2])
		return
	}
	w.crashAtWrite = w.writes + 1 + variant%8
	w.journal.note("a crash is due after %d more writes", w.crashAtWrite-w.writes)
}

func (w *world) loseReply(target, variant int) {
	fault := []fakecloud.Fault{
		{Disconnect: true}, {Status: http.StatusInternalServerError},
		{Status: http.StatusGatewayTimeout, ProxyPage: true}, {Hang: true},
	}[variant%4]
	fault.Match, fault.AfterEffect = fakecloud.Match{Service: serviceFor(target), Writes: true}, true
	fault.Skip, fault.Times = variant/4%4, 1+variant/16
	w.inject(fault)
}

func (w *world) refuse(target, variant int) {
	fault := []fakecloud.Fault{
		{Status: http.StatusInternalServerError}, {Status: http.StatusServiceUnavailable}, {ProxyPage: true},
		{Status: http.StatusTooManyRequests, RetryAfter: 3 * time.Second}, {Status: http.StatusUnauthorized},
		{Status: http.StatusConflict, Match: fakecloud.Match{Writes: true}}, {Disconnect: true}, {ProxyPage: true},
	}[variant%8]
	fault.Service, fault.Times = serviceFor(target), []int{1, 3, 8, 25}[variant/8%4]
	if fault.Status == http.StatusUnauthorized {
		w.cloud.RevokeTokens()
	}
	w.inject(fault)
}

// startOutage is a fault of the network: for 90 seconds the cloud fails every request to one service, or to all,
// and a Node's heartbeats stop. That is when the product is asked whether the Node's server exists.
func (w *world) startOutage(slot, variant int) {
	fault := []fakecloud.Fault{
		{ProxyPage: true}, {Status: http.StatusServiceUnavailable}, {Status: http.StatusForbidden}, {Disconnect: true},
	}[variant%4]
	end := time.Now().Add(90 * time.Second)
	fault.When = func(fakecloud.Request) bool { return time.Now().Before(end) }
	if variant < 16 {
		fault.Service = fakecloud.Compute
	}
	w.inject(fault)
	w.changeNode(slot%2, 0)
}

func (w *world) hang(target, variant int) {
	w.inject(fakecloud.Fault{
		Match: fakecloud.Match{Service: serviceFor(target)}, Hang: true, Skip: variant % 8, Times: 1 + variant/16,
	})
}

func (w *world) spoilLists(_, variant int) {
	w.cloud.Configure(func(o *fakecloud.Options) {
		o.IgnoreFilters, o.PageSize, o.ListLag = variant&1 != 0, variant>>1&1, time.Duration(variant>>2&1)*staleness
		w.journal.note("lists: filters ignored %t, page size %d, lag %s", o.IgnoreFilters, o.PageSize, o.ListLag)
	})
}

// slowWrite is how long each write to Octavia takes after the step "slow". That is no fault, so it lasts.
const slowWrite = 3 * time.Second

func (w *world) slowWrites(_, _ int) {
	w.journal.note("each write to Octavia takes %s", slowWrite)
	w.cloud.Configure(func(o *fakecloud.Options) { o.Delays.LoadBalancerChange = slowWrite })
}

func (w *world) throttle(target, variant int) {
	limit := fakecloud.RateLimit{
		Match: fakecloud.Match{Service: serviceFor(target)}, Requests: 1 + variant%4, Per: time.Second,
		RetryAfter: []time.Duration{0, time.Second, 15 * time.Second}[variant%3],
	}
	w.journal.note("%s takes %d requests a second", limit.Service, limit.Requests)
	w.faulty, w.endThrottling = true, append(w.endThrottling, w.cloud.LimitRate(limit))
}

func (w *world) exhaustQuota(_, variant int) {
	all := []fakecloud.Quota{
		fakecloud.FloatingIPs, fakecloud.LoadBalancers, fakecloud.Listeners, fakecloud.Pools, fakecloud.Members,
		fakecloud.Monitors,
		fakecloud.SecurityGroups, fakecloud.SecurityGroupRules, fakecloud.Ports, fakecloud.Instances, fakecloud.Volumes,
		fakecloud.Snapshots,
	}
	quota := all[variant%len(all)]
	w.journal.note("the quota for %s is used up", quota)
	w.cloud.Configure(func(o *fakecloud.Options) { o.Quotas = map[fakecloud.Quota]int{quota: 0} })
}

func (w *world) failNextOperation(target, variant int) {
	match := fakecloud.Match{Service: serviceFor(target), Writes: true}
	if match.Service == fakecloud.Network {
		match = fakecloud.Match{Method: http.MethodPost, Path: "^lbaas/loadbalancers$"}
	}
	w.inject(fakecloud.Fault{Match: match, EndInError: true, Skip: variant % 4, Times: 1 + variant/16})
}

// heal ends every fault. What the faults have left behind is the product's to mend.
func (w *world) heal() {
	w.cloud.ClearFaults()
	w.cloud.Configure(func(o *fakecloud.Options) {
		o.IgnoreFilters, o.PageSize, o.ListLag, o.Quotas = false, 0, 0, nil
	})
	for _, end := range w.endThrottling {
		end()
	}
	w.crashAtWrite, w.endThrottling = 0, nil
}

// administer does only what a tenant cannot, and what the product has asked a person to do.
func (w *world) administer() {
	var failedOver []string
	var leftovers []edit
	w.cloud.Edit(func(state *fakecloud.State) {
		for _, lb := range state.LoadBalancers.Where(func(lb *fakecloud.LoadBalancer) bool {
			return lb.ProvisioningStatus == "ERROR"
		}) {
			if w.needsFailover(lb) {
				failedOver = append(failedOver, lb.ID)
			}
		}
		w.resetStuckVolumes(state)
		leftovers = slices.Concat(w.abandonedParts(state), w.blockingReservations(state))
	})
	w.tamper(leftovers, 0)
	for _, id := range failedOver {
		w.journal.note("the administrator fails %s over", id)
		w.cloud.SetLoadBalancerStatus(id, "ACTIVE")
	}
}
