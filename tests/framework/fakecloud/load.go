package fakecloud

import (
	"net/http"
	"time"

	"golang.org/x/time/rate"
)

type slowdown struct {
	matches func(Request) bool
	by      time.Duration
}

// Slow adds to the latency of the requests that match. Unlike a Fault's Delay, it adds up with
// other calls of Slow and hides no fault.
func (c *Cloud) Slow(match Match, by time.Duration) (remove func()) {
	defer c.lock()()
	added := &slowdown{match.compile(), by}
	c.slowdowns = append(c.slowdowns, added)
	return func() {
		defer c.lock()()
		c.slowdowns = without(c.slowdowns, added)
	}
}

func (c *Cloud) latencyOf(r Request) time.Duration {
	latency := c.options.Latency
	for _, slow := range c.slowdowns {
		if slow.matches(r) {
			latency += slow.by
		}
	}
	return latency
}

// RateLimit is a gateway that lets Requests of the matching requests through in each period of
// length Per, and answers the others with 429. Those do not count.
type RateLimit struct {
	Match
	Requests int
	Per      time.Duration
	// Burst, if set, makes the limit a token bucket of that size in place of fixed periods.
	Burst int
	// RetryAfter is sent with each refusal, unless it is zero.
	RetryAfter time.Duration
}

type activeRateLimit struct {
	RateLimit
	matches func(Request) bool
	bucket  *rate.Limiter
	period  time.Time
	used    int
}

// LimitRate puts a rate limit in front of the cloud.
func (c *Cloud) LimitRate(limit RateLimit) (remove func()) {
	defer c.lock()()
	added := &activeRateLimit{
		RateLimit: limit, matches: limit.compile(),
		bucket: rate.NewLimiter(rate.Limit(float64(limit.Requests)/limit.Per.Seconds()), limit.Burst),
	}
	c.rateLimits = append(c.rateLimits, added)
	return func() {
		defer c.lock()()
		c.rateLimits = without(c.rateLimits, added)
	}
}

func (c *Cloud) overRateLimit(r Request) (Fault, bool) {
	for _, limit := range c.rateLimits {
		if limit.matches(r) && !limit.allow(c.now) {
			return Fault{Status: http.StatusTooManyRequests, ProxyPage: true, RetryAfter: limit.RetryAfter}, true
		}
	}
	return Fault{}, false
}

func (l *activeRateLimit) allow(now time.Time) bool {
	if l.Burst > 0 {
		return l.bucket.AllowN(now, 1)
	}
	if period := now.Truncate(l.Per); !period.Equal(l.period) {
		l.period, l.used = period, 0
	}
	l.used++
	return l.used <= l.Requests
}
