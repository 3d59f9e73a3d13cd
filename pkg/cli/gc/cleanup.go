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

// cleanup is the engine's deletion of the departed Services of one load balancer.
type cleanup struct {
	engine   *loadbalancer.Engine
	services []loadbalancer.Service
	owners   []ownership.Owner
	// steps and waiting are from the dry run.
	steps   []model.Step
	waiting string

	// applied is nil until the deletion has run. err is why it did not finish.
	applied sets.Set[model.Key]
	err     error
}

// find returns the zero key if no such step is planned.
func (c *cleanup) find(op model.Op, target string) model.Key {
	if i := slices.IndexFunc(c.steps, func(s model.Step) bool { return s.Op == op && s.Target == target }); i >= 0 {
		return c.steps[i].Key
	}
	return model.Key{}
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
	if c.applied == nil {
		c.run(ctx, func(step model.Step) bool {
			return !slices.ContainsFunc(all, func(o Orphan) bool { return o.key == step.Key && o.Kept != "" }) &&
				(step.Op != model.DeleteLoadBalancer && step.Op != model.ReleaseFloatingIP ||
					c.find(step.Op, step.Target).Op != "")
		})
	}
	// Octavia may accept a delete and then fail it.
	if c.applied.Has(orphan.key) && (c.err == nil || orphan.key.LoadBalancer == "") {
		return nil
	}
	return cmp.Or(c.err, errors.New("the cloud forbids that, or it has changed meanwhile"))
}

func (c *cleanup) run(ctx context.Context, allow func(model.Step) bool) {
	ctx, cancel := context.WithTimeout(ctx, octaviaTimeout)
	defer cancel()
	c.applied = sets.New[model.Key]()
	for in := (loadbalancer.Input{Services: c.services, Allow: allow}); ; in.Trigger = model.Continue {
		result := c.engine.Reconcile(ctx, in)
		c.err = nil
		for _, outcome := range result.Services {
			for _, step := range outcome.Applied {
				c.applied.Insert(step.Key)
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
