package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
)

const (
	defaultRateLimit = 50
	defaultRateBurst = 100

	// catalogRecheck is how old a catalog must be before a missing service causes a new login.
	catalogRecheck = time.Minute
	// renewalTimeout bounds the delay that a sick Keystone adds while the old token still works.
	renewalTimeout = 10 * time.Second
)

// account is one generation of the settings, with the login that they gave.
type account struct {
	cloud   config.Cloud
	http    *http.Client
	limiter *rate.Limiter
	current atomic.Pointer[session]

	// loggingIn is held for a login and guards the fields below it.
	loggingIn turn
	failures  int
	lastError error
	nextLogin time.Time
}

// session is what one login gave.
type session struct {
	token     config.Secret
	identity  Identity
	endpoints map[Service]endpoint
	versions  map[Service]*discovery
	// regions are all that the catalog has.
	regions []string

	obtained, renewAt, expires time.Time
}

func newAccount(cloud config.Cloud, options Options) (*account, error) {
	client, err := newHTTPClient(cloud, options)
	if err != nil {
		return nil, err
	}
	limit := rate.Limit(cmp.Or(cloud.RateLimit, defaultRateLimit))
	return &account{
		cloud:     cloud,
		http:      client,
		limiter:   rate.NewLimiter(limit, cmp.Or(cloud.RateBurst, defaultRateBurst)),
		loggingIn: newTurn(),
	}, nil
}

// session returns a working login other than rejected. All callers that had the same token
// refused share one new login.
func (a *account) session(ctx context.Context, rejected *session) (*session, error) {
	usable := func(s *session) bool { return s != nil && s != rejected && time.Now().Before(s.expires) }
	if s := a.current.Load(); usable(s) {
		if time.Now().Before(s.renewAt) {
			return s, nil
		}
		return a.renew(ctx, s), nil
	}
	if err := a.loggingIn.take(ctx); err != nil {
		return nil, err
	}
	defer a.loggingIn.release()
	if s := a.current.Load(); usable(s) {
		return s, nil
	}
	return a.loginWithBackoff(ctx, ctx)
}

// renew replaces a login that still works, so nobody waits in line and a failure costs nothing.
func (a *account) renew(ctx context.Context, old *session) *session {
	if !a.loggingIn.tryTake() {
		return old
	}
	defer a.loggingIn.release()
	if a.current.Load() == old {
		brief, cancel := context.WithTimeout(ctx, renewalTimeout)
		defer cancel()
		if _, err := a.loginWithBackoff(ctx, brief); err != nil {
			klog.FromContext(ctx).V(4).Info("Keeping the current token", "err", err)
		}
	}
	return a.current.Load()
}

// loginWithBackoff logs in within limit. A failure is held against Keystone unless the caller gave up.
func (a *account) loginWithBackoff(caller, limit context.Context) (*session, error) {
	if time.Now().Before(a.nextLogin) {
		return nil, a.lastError
	}
	s, err := a.login(limit)
	if err != nil {
		if caller.Err() == nil {
			a.lastError = err
			a.nextLogin = time.Now().Add(max(outagePause(a.failures), retryAfterOf(err)))
			a.failures++
		}
		return nil, err
	}
	a.failures = 0
	a.current.Store(s)
	return s, nil
}

// sessionFor returns a login whose catalog has the service.
func (a *account) sessionFor(ctx context.Context, service Service) (*session, error) {
	s, err := a.session(ctx, nil)
	if err != nil {
		return nil, err
	}
	if !s.has(service) && time.Since(s.obtained) >= catalogRecheck {
		s = a.renew(ctx, s)
	}
	if !s.has(service) {
		return nil, a.missing(s, service)
	}
	return s, nil
}

func (a *account) missing(s *session, service Service) error {
	message := fmt.Sprintf("the catalog has no %s endpoint of type %s in region %q",
		a.visibility(), service.facts().types[0], a.cloud.Region)
	if a.cloud.Region != "" && len(s.endpoints) == 0 {
		message += fmt.Sprintf("; its regions are %q", s.regions)
	}
	return &Error{Kind: NoService, Service: service, Message: message}
}

func (a *account) visibility() string { return cmp.Or(a.cloud.EndpointType, "public") }

func (s *session) has(service Service) bool {
	_, found := s.endpoints[service]
	return found
}

// turn is a lock that may be held across I/O, because those who wait for it can give up.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) tryTake() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turn) release() { <-t }
