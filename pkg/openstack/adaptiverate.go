package openstack

import (
	"math"
	"slices"
	"time"
)

const (
	// minRate is the lowest rate, in requests a second.
	minRate = 0.1
	// minFirstRate keeps one stray 429 in a quiet moment from slowing a service to a crawl.
	minFirstRate = 10
	// A cut keeps between these shares of the rate.
	deepestCut, lightestCut = 0.25, 0.9
	// pauseAfterRefusal lets the replies in flight arrive, and a limit by the second start over.
	pauseAfterRefusal = time.Second
	// The rate doubles in this many times the wait that a 429 cost, so that trying a higher rate
	// loses little time.
	recoveryFactor = 12
	// Many gateways limit only writes. After this many cuts with no read refused, reads go freely.
	writeOnlyCuts = 3
	// historyLength is how many requests an estimate goes by.
	historyLength = 1024
)

// adaptiveRate learns from 429s how many requests a second a service accepts. A 429 cuts the rate
// to what the service was seen to sustain. The rate then grows, slowly at first, until the next
// 429 or until it reaches the configured ceiling. Halving alone would waste up to half the limit.
type adaptiveRate struct {
	ceiling float64
	// history has the times at which the latest requests were sent, without the refused ones.
	history []time.Time

	// base is the rate that the last cut left. It is zero while the service is not limited.
	base float64
	// beforeCut is the rate before the last cut, and zero if the service was not limited then.
	beforeCut        float64
	cutAt            time.Time
	acceptedSinceCut bool
	// burst is how many requests the service took in the second before the first cut.
	burst int
	// writeCuts counts the cuts since a read was last refused.
	writeCuts int

	growFrom     time.Time
	doublingTime time.Duration
	nextSend     time.Time
}

func (a *adaptiveRate) limited() bool { return a.base > 0 }

// at returns the rate in requests a second.
func (a *adaptiveRate) at(now time.Time) float64 {
	if !a.limited() {
		return a.ceiling
	}
	age := max(0, now.Sub(a.growFrom).Seconds()) / a.doublingTime.Seconds()
	return min(a.base*math.Exp2(age*age*age), a.ceiling)
}

func (a *adaptiveRate) appliesTo(write bool) bool { return write || a.writeCuts < writeOnlyCuts }

// readyAt is the earliest time for the next request.
func (a *adaptiveRate) readyAt(write bool) time.Time {
	if !a.appliesTo(write) {
		return time.Time{}
	}
	return a.nextSend
}

func (a *adaptiveRate) sending(now time.Time, write bool) {
	a.history = append(a.history[max(0, len(a.history)-historyLength+1):], now)
	if rate := a.at(now); rate >= a.ceiling {
		a.base, a.writeCuts = 0, 0
	} else if a.appliesTo(write) {
		a.nextSend = now.Add(seconds(1 / rate))
	}
}

func (a *adaptiveRate) accepted(sent time.Time) {
	a.acceptedSinceCut = a.acceptedSinceCut || sent.After(a.cutAt)
}

// refused takes a 429 that makes its operation wait for that long.
func (a *adaptiveRate) refused(now, sent time.Time, write bool, wait time.Duration) {
	if at := slices.IndexFunc(a.history, sent.Equal); at >= 0 {
		a.history = slices.Delete(a.history, at, at+1)
	}
	switch {
	case !a.limited():
		a.beforeCut, a.cutAt, a.acceptedSinceCut = 0, now, false
	case sent.After(a.cutAt) && a.acceptedSinceCut:
		a.beforeCut, a.cutAt, a.acceptedSinceCut = a.at(now), now, false
		a.writeCuts++
	}
	if !write {
		a.writeCuts = 0
	}
	// Each refusal of a request from before the cut corrects the estimate. One from after it, with
	// nothing accepted in between, only says that the limit's period has not ended.
	if !sent.After(a.cutAt) {
		a.base = a.estimate()
	}
	wait = min(max(wait, time.Second), maxOutagePause)
	a.growFrom, a.doublingTime, a.nextSend = now.Add(wait), recoveryFactor*wait, now.Add(pauseAfterRefusal)
}

func (a *adaptiveRate) estimate() float64 {
	if a.beforeCut == 0 {
		a.burst = 0
		for _, sent := range a.history {
			if a.cutAt.Sub(sent) < time.Second {
				a.burst++
			}
		}
		return lightestCut * min(max(float64(a.burst), minFirstRate), a.ceiling)
	}
	// In any span of time a limit lets through at most its burst plus its rate times the span. So
	// the limit is at least the highest rate, beyond the burst, of any span up to the cut.
	sustained := 0.0
	for i, sent := range a.history {
		if span := a.cutAt.Sub(sent); span >= time.Second {
			sustained = max(sustained, float64(len(a.history)-i-a.burst)/span.Seconds())
		}
	}
	return max(min(sustained, lightestCut*a.beforeCut), deepestCut*a.beforeCut, minRate)
}
