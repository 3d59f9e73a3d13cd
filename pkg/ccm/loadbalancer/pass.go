package loadbalancer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/plan"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/octavia"
)

// pass is one look at one Service: resolve, observe, plan and, unless it is a dry run, apply.
type pass struct {
	*Engine
	request   Request
	service   *v1.Service
	config    config.LoadBalancer
	id        model.Identity
	published model.Published
	deleting  bool
	source    source
	memory    *memory
	// began is no later than any of the pass's reads.
	began time.Time

	settings annotation.Settings
	// invalid is what is wrong with the Service itself.
	invalid  error
	version  openstack.Version
	features model.Features
	inputs   plan.Inputs
	access   *model.Access

	have           model.Observed
	polled         *octavia.LoadBalancer
	namedIsMissing bool
	// borrowedPools have the members and monitor that an earlier pass read.
	borrowedPools []*model.Pool

	want   model.Desired
	groups model.FirewallPlan
	plan   plan.Plan

	problems []error
	result   Result
}

func (e *Engine) newPass(request Request) *pass {
	service, cfg := request.Service, e.options.Config.LoadBalancer
	p := &pass{
		Engine: e, request: request, service: service, config: cfg, source: live{e}, began: time.Now(),
		id: model.Identify(service, e.options.Cluster), published: publishedBy(service),
		memory: e.memories.recall(service.UID, e.fingerprint(request)),
	}
	var unknown []string
	if p.settings, unknown, p.invalid = annotation.Parse(service, e.options.Config); len(unknown) > 0 {
		p.notify(model.Warning("LoadBalancerUnknownAnnotation", "%s", strings.Join(unknown, ". ")))
	}
	p.want = model.Desired{Identity: p.id, Published: p.published, Policy: model.Policy{
		Serial: cfg.ProviderRequiresSerialAPICalls, Cascade: cfg.CascadeDelete, Adopt: e.options.AdoptRestored ||
			p.settings.Adopt,
		MaxUsers: cfg.MaxSharedLB, SameNamespace: cfg.SharedLBSameNamespace, IsLive: e.options.ServiceIsLive,
	}}
	p.want.Floating.Keep = p.settings.KeepFloatingIP
	return p
}

func (p *pass) notify(notices ...model.Notice) {
	for _, notice := range notices {
		if !slices.Contains(p.result.Notices, notice) {
			p.result.Notices = append(p.result.Notices, notice)
		}
	}
}

// readVersion must succeed before anything is decided: without it, features would look absent.
func (p *pass) readVersion(ctx context.Context) (err error) {
	if p.version, err = p.octavia.Version(ctx); err != nil {
		return fmt.Errorf("read Octavia's version: %w", err)
	}
	if p.features = model.FeaturesOf(p.config.Provider, p.version); !p.features.Tags {
		return fmt.Errorf("this cloud's Octavia has API version %s, and the tags that prove ownership need 2.5",
			p.version)
	}
	return nil
}
