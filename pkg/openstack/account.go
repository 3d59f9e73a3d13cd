package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/setting"
)

const (
	defaultRateLimit = 50
	defaultRateBurst = 100

	// catalogRecheck is how old a catalog must be before a missing service causes a new login.
	catalogRecheck = time.Minute
	// outageCatalogAge is how old a catalog must be before an outage causes a new login, which
	// shows whether the service has moved.
	outageCatalogAge = 5 * time.Minute
	// renewalTimeout bounds the delay that a slow Keystone adds while the old token still works.
	renewalTimeout = 10 * time.Second
)

// account is one version of the settings, with its login and its connections.
type account struct {
	cloud config.Cloud
	// http makes single attempts, and provider sends API requests through the layers on top of it.
	http             *http.Client
	closeConnections func()
	provider         *gophercloud.ProviderClient
	limiter          *rateLimiter
	breakers         map[Service]*circuitBreaker

	current    atomic.Pointer[session]
	credential atomic.Pointer[credential]

	// loginLock is held for a login and guards the fields below it.
	loginLock semaphore
	backoff   wait.Backoff
	lastError error
	nextLogin time.Time
}

// session is what one login gave.
type session struct {
	token     config.Secret
	identity  Identity
	endpoints map[Service]endpoint
	versions  map[Service]*discovery
	// regions are those in which the catalog has a service that we use.
	regions []string

	obtained, renewAt, expires time.Time
}

func newAccount(cloud config.Cloud, options Options, skews map[Service]*skew) (*account, error) {
	a := &account{
		cloud:            cloud,
		closeConnections: func() {},
		limiter: newRateLimiter(cmp.Or(cloud.RateLimit, defaultRateLimit),
			cmp.Or(cloud.RateBurst, defaultRateBurst)),
		breakers:  map[Service]*circuitBreaker{},
		loginLock: newSemaphore(),
		backoff:   outageBackoff(),
	}
	if options.Transport == nil {
		network, err := newTransport(cloud)
		if err != nil {
			return nil, err
		}
		options.Transport, a.closeConnections = network, network.CloseIdleConnections
	}
	a.http = newHTTPClient(options)
	for _, service := range services() {
		a.breakers[service] = newCircuitBreaker()
	}
	a.provider = &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: newLayers(a, options.MayWrite, skews)}}
	return a, nil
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
	if err := a.loginLock.acquire(ctx); err != nil {
		return nil, err
	}
	defer a.loginLock.release()
	if s := a.current.Load(); usable(s) {
		return s, nil
	}
	return a.loginWithBackoff(ctx, ctx)
}

// renew replaces a login that still works. Other callers keep using the old one meanwhile, and
// after a failure.
func (a *account) renew(ctx context.Context, old *session) *session {
	if !a.loginLock.tryAcquire() {
		return old
	}
	defer a.loginLock.release()
	if a.current.Load() == old {
		brief, cancel := context.WithTimeout(ctx, renewalTimeout)
		defer cancel()
		if _, err := a.loginWithBackoff(ctx, brief); err != nil {
			klog.FromContext(ctx).V(4).Info("Keeping the current token", "err", err)
		}
	}
	return a.current.Load()
}

// loginWithBackoff logs in within limit. A failure delays the next login, unless the caller gave up.
func (a *account) loginWithBackoff(caller, limit context.Context) (*session, error) {
	if time.Now().Before(a.nextLogin) {
		return nil, a.lastError
	}
	s, err := a.login(limit)
	if err != nil {
		if caller.Err() == nil {
			a.lastError = err
			a.nextLogin = time.Now().Add(max(a.backoff.Step(), retryAfterOf(err)))
		}
		return nil, err
	}
	a.backoff = outageBackoff()
	a.current.Store(s)
	return s, nil
}

// sessionFor returns a login whose catalog has the service.
func (a *account) sessionFor(ctx context.Context, service Service) (*session, error) {
	s, err := a.session(ctx, nil)
	if err != nil {
		return nil, err
	}
	age, usable := time.Since(s.obtained), s.has(service) && s.endpoints[service].ambiguity == nil
	if !usable && age >= catalogRecheck || age >= outageCatalogAge && a.breakers[service].isOpen() {
		s = a.renew(ctx, s)
	}
	if !s.has(service) {
		return nil, a.missing(s, service)
	}
	if err := s.endpoints[service].ambiguity; err != nil {
		return nil, err
	}
	return s, nil
}

func (a *account) missing(s *session, service Service) error {
	message := fmt.Sprintf("the catalog has no %s endpoint of type %s", a.visibility(), service.facts().types[0])
	if s.identity.Region != "" {
		message += fmt.Sprintf(" in region %q", s.identity.Region)
	}
	switch {
	case len(s.endpoints) > 0:
	case a.cloud.Region != "" && len(s.regions) > 0:
		message += "; set [Global] region to " + setting.Alternatives(s.regions)
	default:
		message += ", nor of any other service; check [Global] os-endpoint-type"
	}
	return &Error{Kind: NoService, Service: service, Message: message}
}

func (a *account) visibility() string { return cmp.Or(a.cloud.EndpointType, "public") }

func (s *session) has(service Service) bool {
	_, found := s.endpoints[service]
	return found
}
