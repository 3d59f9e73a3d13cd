package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/config"
)

// farewell is how long a pass that was told to stop may take to record what it made.
const farewell = 5 * time.Second

// outcome says when a group needs its next pass.
type outcome int

const (
	gone outcome = iota
	settled
	waiting
	advanced
)

// sync makes one pass over a group. It reads the groups from the API server, not from a
// cache, because their status is the journal of the last pass.
func (c *Controller) sync(ctx context.Context, name string) (outcome, error) {
	all, err := List(ctx, c.Groups)
	if err != nil {
		return waiting, err
	}
	at := slices.IndexFunc(all, func(g *v1alpha1.InstanceGroup) bool { return g.Name == name })
	if at < 0 || all[at].DeletionTimestamp != nil && !slices.Contains(all[at].Finalizers, v1alpha1.Finalizer) {
		return gone, nil
	}
	group := &stored{InstanceGroup: all[at], client: c.Groups.Resource(v1alpha1.Resource())}
	if paused(group.InstanceGroup) {
		v := verdict{reason: "Paused", message: "The annotation " + v1alpha1.PausedAnnotation + " is set"}
		return settled, c.conclude(ctx, group, group.Status, v, false)
	}
	if err := group.setFinalizer(ctx, true); err != nil {
		return waiting, err
	}
	next, err := c.decide(ctx, group.InstanceGroup, all)
	if err != nil {
		v := verdict{"SyncFailed", err.Error(), true}
		return waiting, errors.Join(err, c.conclude(ctx, group, group.Status, v, false))
	}
	if group.DeletionTimestamp != nil && next.Finished() {
		return gone, group.setFinalizer(ctx, false)
	}
	return c.carryOut(ctx, group, next)
}

// paused errs on the side of holding still: any value that is not a clear "no" pauses.
func paused(group *v1alpha1.InstanceGroup) bool {
	value := strings.ToLower(strings.TrimSpace(group.Annotations[v1alpha1.PausedAnnotation]))
	return !slices.Contains([]string{"", "false", "no", "off", "0"}, value)
}

func (c *Controller) decide(
	ctx context.Context, group *v1alpha1.InstanceGroup, all []*v1alpha1.InstanceGroup,
) (plan.Plan, error) {
	if c.engine == nil {
		cluster, err := clusterOf(ctx, c.Client, c.ClusterName)
		if err != nil {
			return plan.Plan{}, err
		}
		c.engine = NewEngine(c.Cloud, c.Config, cluster)
	}
	nodes, err := c.Nodes.Lister().List(labels.Everything())
	if err != nil {
		return plan.Plan{}, err
	}
	return c.engine.decide(ctx, group, all, nodes)
}

func (c *Controller) carryOut(ctx context.Context, group *stored, next plan.Plan) (outcome, error) {
	p := &pass{
		Engine: c.engine, Plan: next, group: group.InstanceGroup,
		marks:  plan.MarksOf(group.InstanceGroup, c.engine.cluster),
		drain:  func(ctx context.Context, node string) error { return drain(ctx, c.Client, node) },
		notify: func(reason, message string) { c.event(group, corev1.EventTypeNormal, reason, message) },
	}
	p.save = func(ctx context.Context) error { return group.setStatus(ctx, group.unchanged(), p.Status) }
	if len(p.Steps) > 0 {
		// Nobody may see the new generation beside the old one's "Ready".
		if !meta.IsStatusConditionFalse(p.Status.Conditions, v1alpha1.Ready) {
			setConditions(&p.Status, group.Generation, verdict{reason: "Scaling", message: "Applying changes"}, true)
		}
		if err := p.save(ctx); err != nil {
			return waiting, err
		}
	}
	for _, failure := range p.Failures {
		c.event(group, corev1.EventTypeWarning, "BuildFailed", failure)
	}
	unresolved := c.prepare(ctx, p)
	if unresolved != nil {
		p.Steps = slices.DeleteFunc(p.Steps, plan.Step.Creates)
	}
	trouble := worst([]error{unresolved, p.apply(ctx)})
	if apierrors.IsConflict(trouble) {
		trouble = nil // The group was edited, and the next pass is already queued.
	}
	v, busy := judge(p.group, p.Status, trouble), p.Unsettled
	if err := c.conclude(ctx, group, p.Status, v, busy && !v.warn); err != nil {
		return waiting, err
	}
	switch {
	case trouble != nil && !isWait(trouble):
		return waiting, trouble
	case p.wrote.Load():
		return advanced, nil
	case busy || trouble != nil:
		return waiting, nil
	}
	return settled, nil
}

// prepare finds every mistake in the template before anything is made from it.
func (c *Controller) prepare(ctx context.Context, p *pass) (err error) {
	if p.ids, err = p.resolve(ctx, p.group, p.Plan); err != nil {
		return err
	}
	name, namespace := p.group.Spec.UserDataSecret, c.Config.InstanceGroups.UserDataNamespace
	if name == "" || !p.Has(plan.CreateServer) {
		return nil
	}
	// At a high verbosity client-go logs each reply, through the logger of the context.
	secret, err := c.Client.CoreV1().Secrets(namespace).Get(klog.NewContext(ctx, logr.Discard()), name,
		metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return badSpec("spec.userDataSecret: there is no Secret %s/%s", namespace, name)
	case err != nil:
		return fmt.Errorf("read the user data: %w", err)
	case len(secret.Data[v1alpha1.UserDataKey]) == 0:
		return badSpec("spec.userDataSecret: the Secret %s/%s has nothing under the key %s",
			namespace, name, v1alpha1.UserDataKey)
	}
	p.userData = config.Secret(secret.Data[v1alpha1.UserDataKey])
	if _, err := plan.UserData(p.userData, "", v1alpha1.Member{}, plan.Network{}); err != nil {
		return badSpec("spec.userDataSecret: %v", err)
	}
	return nil
}

// conclude stores the status. A lasting trouble raises one Warning, not one for each pass.
func (c *Controller) conclude(
	ctx context.Context, group *stored, status v1alpha1.Status, v verdict, progressing bool,
) error {
	stopping := ctx.Err() != nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	before := readyReason(group.Status)
	if !stopping {
		status.Conditions = slices.Clone(status.Conditions)
		setConditions(&status, group.Generation, v, progressing)
	}
	if err := group.setStatus(ctx, group.same(), status); err != nil {
		return err
	}
	if v.warn && readyReason(status) != before {
		c.event(group, corev1.EventTypeWarning, v.reason, v.message)
	}
	return nil
}

func (c *Controller) event(group *stored, kind, reason, message string) {
	c.Recorder.Event(&corev1.ObjectReference{
		APIVersion: v1alpha1.Resource().GroupVersion().String(), Kind: v1alpha1.Kind, Name: group.Name, UID: group.UID,
	}, kind, reason, message)
}
