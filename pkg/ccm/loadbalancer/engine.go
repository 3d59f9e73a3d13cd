package loadbalancer

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/apply"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/build"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/observe"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/ownership"
)

// revision is part of every Service's settings hash. Raise it when a release builds something
// different from the same inputs, so that each Service is reconciled once after the upgrade.
const revision = "1"

// Options are what an Engine is made from.
type Options struct {
	Client  *openstack.Client
	Servers *servercache.Cache
	Config  *config.Config
	Cluster ownership.Cluster
	// PodRanges count as the cluster's own traffic in the Nodes' security groups.
	PodRanges []netip.Prefix
	// AdoptRestored acts as if every Service had the adopt annotation.
	AdoptRestored bool
	// ServiceIsLive reports whether a Service with the UID exists and is annotation.Live.
	// Nil takes every Service to be.
	ServiceIsLive func(uid string) bool
	// Recording returns such Services that have the key among the PodKeys of their record. Nil returns none.
	Recording func(key string) []*v1.Service
	// TLSSecrets is set if Services may have had certificates uploaded.
	TLSSecrets bool
}

// settings are Options with a hash of those that decide what is built.
type settings struct {
	Options
	hash string
}

// Engine may be called for many groups of Services at once, but not twice at once for the same Service.
type Engine struct {
	settings  atomic.Pointer[settings]
	observer  *observe.Observer
	executor  *apply.Executor
	states    states
	adoptions adoptions
	nodeHash  atomic.Pointer[nodeHash]
}

// New does no I/O.
func New(options Options) *Engine {
	e := &Engine{observer: observe.New(options.Client), executor: apply.New(options.Client)}
	e.states.started = time.Now()
	e.Reconfigure(options)
	return e
}

// Reconfigure takes effect for the calls that begin afterwards. The Client stays that of New.
func (e *Engine) Reconfigure(options Options) {
	if options.ServiceIsLive == nil {
		options.ServiceIsLive = func(string) bool { return true }
	}
	if options.Recording == nil {
		options.Recording = func(string) []*v1.Service { return nil }
	}
	cfg := options.Config
	hash := ownership.Hash(revision, encode(cfg.LoadBalancer), encode(cfg.LoadBalancerClasses), encode(options.Cluster),
		encode(options.AdoptRestored))
	e.observer.Configure(options.Cluster, options.Servers)
	e.settings.Store(&settings{options, hash})
}

// Forget drops what is remembered of a Service that is gone.
func (e *Engine) Forget(uid types.UID) {
	e.states.forget(string(uid))
	e.observer.Forget(string(uid))
	e.adoptions.release(string(uid))
}

// ForgetFailures has every refused step tried again, even one that costs a gap.
func (e *Engine) ForgetFailures() { e.states.forgetFailures() }

// MayHaveMember reports, without a request, whether the Service's pools may still have the Node.
func (e *Engine) MayHaveMember(uid types.UID, node *v1.Node) bool {
	return e.observer.MayHaveMember(string(uid), observe.AddressesOf(node))
}

// stages holds what the first four stages have made of one Input.
type stages struct {
	settings *settings
	request  model.Request
	seen     *model.Observed
	desired  []*model.Desired
	plan     plan.Plan
}

func (e *Engine) decide(
	ctx context.Context, settings *settings, request model.Request, history func(*model.Desired) model.History,
) (s stages, err error) {
	s = stages{settings: settings, request: request}
	if s.seen, err = e.observer.Observe(ctx, request); err != nil {
		return s, err
	}
	s.desired = build.Desired(request, s.seen)
	in := plan.Input{
		Request: request, Desired: s.desired, Groups: s.seen.Groups, History: model.History{}, Now: time.Now(),
	}
	for _, want := range s.desired {
		maps.Copy(in.History, history(want))
	}
	s.plan = plan.For(in)
	return s, nil
}

// Reconcile does what can be done now. Writes to ports go on in the background until ctx ends.
func (e *Engine) Reconcile(ctx context.Context, in Input) Result {
	settings := e.settings.Load()
	request := settings.parse(in)
	result := Result{Services: make([]Outcome, len(in.Services))}
	for i, service := range request.Services {
		for _, write := range e.states.begin(service, in.Trigger) {
			e.record(write, &result.Services[i])
		}
	}
	s, err := e.decide(ctx, settings, request, e.states.historyOf)
	if err != nil {
		for i := range result.Services {
			result.Services[i].Err = err
		}
		return result
	}
	outdated := e.limitPortWrites(s)
	if e.recordFirst(s, &result) {
		return result
	}
	waitsTurn := e.adoptions.admit(s)
	steps := slices.DeleteFunc(slices.Clone(s.plan.Steps), func(step model.Step) bool {
		return waitsTurn.Has(step.Service)
	})
	for i, step := range steps {
		steps[i].Blocked = step.Blocked || outdated.Has(step.Service) && step.Priority != model.Restricts
	}
	applied := e.executor.Apply(ctx, steps, in.Allow)

	var next wakeUp
	for i := range result.Services {
		e.conclude(s, i, applied, waitsTurn.Has(s.desired[i].Owner.UID), &result.Services[i], &next)
	}
	result.Wait = e.waitFor(next)
	return result
}

// Plan gives what Reconcile would do for each Service, and writes nothing.
func (e *Engine) Plan(ctx context.Context, in Input) []Preview {
	settings := e.settings.Load()
	request := settings.parse(in)
	request.DryRun = true
	for _, service := range request.Services {
		service.Paused = false
	}
	s, err := e.decide(ctx, settings, request, func(*model.Desired) model.History { return nil })
	previews := make([]Preview, len(in.Services))
	for i := range previews {
		if previews[i].Err = err; err != nil {
			continue
		}
		want, planned := s.desired[i], s.plan.Services[i]
		previews[i] = Preview{
			Steps: s.stepsOf(want), Notices: planned.Notices, Waiting: planned.Wait.For, Closed: planned.Closed,
			Err: s.failure(i), Balancer: s.summary(want),
		}
	}
	return previews
}

func (s stages) stepsOf(want *model.Desired) (steps []model.Step) {
	for _, step := range s.plan.Steps {
		if step.Service == want.Owner.UID {
			steps = append(steps, step)
		}
	}
	return steps
}

// failure is everything that the plan cannot do for one Service.
func (s stages) failure(i int) error {
	want, problems := s.desired[i], s.plan.Services[i].Problems
	switch {
	case want.Invalid == nil || want.Deleting || want.Paused:
		return errors.Join(problems...)
	case len(problems) == 0:
		return invalidError{want.Invalid}
	}
	return errors.Join(append([]error{want.Invalid}, problems...)...)
}

func (s stages) summary(want *model.Desired) *Summary {
	lb := want.Target
	if lb == nil || !lb.Claim.Joined() && !lb.Claim.NeedsConsent() {
		return nil
	}
	summary := &Summary{
		ID: lb.ID, Role: roleOf(lb.Claim),
		Status: plan.StatusOf(want, s.request.Config.LoadBalancer), Group: lb.Group().String(),
	}
	if want.Outgoing != nil {
		summary.Replaces = want.Outgoing.ID
	}
	return summary
}

func roleOf(claim model.Claim) string {
	switch {
	case claim.Restored:
		return "restored"
	case !claim.Marked:
		return "adoptable"
	case claim.Owns:
		return "owner"
	}
	return "guest"
}
