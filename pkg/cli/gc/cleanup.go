package gc

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
	"github.com/moorline/moorline/pkg/ownership"
)

// octaviaTimeout is how long one load balancer may take to go.
const octaviaTimeout = 10 * time.Minute

// deletion is a step's key without the Service, since any of several may be the one to take it.
type deletion struct {
	op model.Op
	// loadBalancer is empty for a step on Neutron or Barbican.
	loadBalancer, target string
}

func deletionOf(step model.Step) deletion { return deletion{step.Op, step.LoadBalancer, step.Target} }

func deletionOfBalancer(id string) deletion { return deletion{model.DeleteLoadBalancer, id, id} }

func deletionOfAddress(ip string) deletion { return deletion{op: model.ReleaseFloatingIP, target: ip} }

// cleanup is the engine's deletion of the departed Services of one load balancer.
type cleanup struct {
	engine   *loadbalancer.Engine
	services []loadbalancer.Service
	owners   []ownership.Owner
	// planned and waiting are from the dry run.
	planned sets.Set[deletion]
	waiting string

	// applied is shared by all cleanups, because a rule for pods goes with whichever Service leaves last.
	applied sets.Set[deletion]
	// err is why the deletion did not finish, once it ran.
	ran bool
	err error
}

// has reports whether the tags name one of the cleanup's Services.
func (c *cleanup) has(tags []string) bool {
	return slices.ContainsFunc(c.owners, func(o ownership.Owner) bool { return slices.Contains(tags, o.Tag()) })
}

func (c *cleanup) ownerAmong(matches func(ownership.Owner) bool) (ownership.Owner, bool) {
	if i := slices.IndexFunc(c.owners, matches); i >= 0 {
		return c.owners[i], true
	}
	return ownership.Owner{}, false
}

// remove runs the deletion, once for all its orphans, and says how it went for one of them.
// Nothing is deleted that the report does not list as deletable.
func (c *cleanup) remove(ctx context.Context, orphan Orphan, all []Orphan) error {
	if !c.ran {
		c.run(ctx, func(step model.Step) bool {
			mustBeListed := []model.Op{model.DeleteLoadBalancer, model.ReleaseFloatingIP, model.DeleteCertificate}
			asked := deletionOf(step)
			return !slices.ContainsFunc(all, func(o Orphan) bool { return o.deletion == asked && o.Kept != "" }) &&
				(!slices.Contains(mustBeListed, step.Op) || c.planned.Has(asked))
		})
	}
	// Octavia may accept a delete and then fail it.
	if c.applied.Has(orphan.deletion) && (c.err == nil || orphan.deletion.loadBalancer == "") {
		return nil
	}
	return cmp.Or(c.err, errors.New("the cloud forbids that, or it has changed meanwhile"))
}

func (c *cleanup) run(ctx context.Context, allow func(model.Step) bool) {
	ctx, cancel := context.WithTimeout(ctx, octaviaTimeout)
	defer cancel()
	c.ran = true
	for in := (loadbalancer.Input{Services: c.services, Allow: allow}); ; in.Trigger = model.Continue {
		result := c.engine.Reconcile(ctx, in)
		c.err = nil
		for _, outcome := range result.Services {
			for _, step := range outcome.Applied {
				c.applied.Insert(deletionOf(step))
			}
			if c.err = cmp.Or(c.err, outcome.Err); outcome.Waiting != "" {
				c.err = cmp.Or(c.err, errors.New("still waiting for "+outcome.Waiting))
			}
		}
		if result.Wait == nil {
			return
		}
		if result.Wait(ctx); ctx.Err() != nil {
			c.err = cmp.Or(c.err, ctx.Err())
			return
		}
	}
}
