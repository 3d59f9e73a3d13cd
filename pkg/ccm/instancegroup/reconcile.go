package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

// shutdownGracePeriod is how long a reconcile that was told to stop may take to record what it made.
const shutdownGracePeriod = 5 * time.Second

// result says when a group needs its next reconcile. The zero value is the next drift check.
type result struct {
	// gone is true if there is to be none.
	gone bool
	// inProgress asks for one after a growing delay, and wrote starts that delay anew.
	inProgress, wrote bool
	recheckAt         time.Time
}

// reconcile reads the group from the API server, not from the informer, because its status records
// what the last reconcile began.
func (c *Controller) reconcile(ctx context.Context, name string) (result, error) {
	client := c.Groups.Resource(v1alpha1.Resource())
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return result{gone: apierrors.IsNotFound(err)}, ignoreNotFound(err)
	}
	group := &stored{client: client}
	if group.InstanceGroup, err = v1alpha1.Decode(object); err != nil {
		return result{}, err
	}
	if group.DeletionTimestamp != nil && !slices.Contains(group.Finalizers, v1alpha1.Finalizer) {
		return result{gone: true}, nil
	}
	if Paused(group.InstanceGroup) {
		return result{}, c.finish(ctx, group, group.Status, summary{
			reason: "Paused", unobserved: true,
			message: "Nothing is created or deleted until you remove the annotation " + v1alpha1.PausedAnnotation,
		}, false)
	}
	if err := group.setFinalizer(ctx, true); err != nil {
		return result{}, err
	}
	engine, err := c.getEngine(ctx)
	if err != nil {
		return result{}, c.fail(ctx, group, err)
	}
	all := c.cachedGroups()
	if plan.LeavesServerGroup(group.InstanceGroup, engine.cluster) {
		// Two groups that leave a shared server group at once must not each leave it to the other.
		c.leaving.Lock()
		defer c.leaving.Unlock()
		if all, err = List(ctx, c.Groups); err != nil {
			return result{}, err
		}
	}
	nodes, err := c.Nodes.Lister().List(labels.Everything())
	if err != nil {
		return result{}, err
	}
	// Until then, lists may lack what the previous process created last.
	listsComplete := engine.newServerGroups.Inherited().Expires
	next, err := engine.decide(ctx, group.InstanceGroup, all, nodes)
	if err != nil {
		return result{}, c.fail(ctx, group, err)
	}
	if group.DeletionTimestamp != nil && next.Finished() {
		if !listsComplete.IsZero() {
			return result{recheckAt: listsComplete}, nil
		}
		return result{gone: true}, group.setFinalizer(ctx, false)
	}
	return c.execute(ctx, engine, group, next)
}

// Paused is true for any value of the annotation but false, since pausing destroys nothing.
func Paused(group *v1alpha1.InstanceGroup) bool {
	value, given := group.Annotations[v1alpha1.PausedAnnotation]
	return given && !setting.IsFalse(value)
}

// fail reports that the group's resources could not be read.
func (c *Controller) fail(ctx context.Context, group *stored, err error) error {
	s := summary{reason: "SyncFailed", message: err.Error(), warn: true, unobserved: true}
	return errors.Join(err, c.finish(ctx, group, group.Status, s, false))
}

func (c *Controller) execute(ctx context.Context, engine *Engine, group *stored, next plan.Plan) (result, error) {
	p := &executor{
		Engine: engine, Plan: next, group: group.InstanceGroup,
		marks:  plan.MarksOf(group.InstanceGroup, engine.cluster),
		client: c.Client, loadBalancers: c.LoadBalancers,
		event: func(kind, reason, message string) { c.event(group, kind, reason, message) },
	}
	p.save = func(ctx context.Context) error { return group.setStatus(ctx, group.unchanged(), p.Status) }
	repairWasStopped := group.Status.RepairStopped != ""
	if slices.ContainsFunc(p.Steps, func(step plan.Step) bool { return step.Action != plan.UpdateNode }) {
		// A client must not see the new generation beside the old one's "Ready".
		if !meta.IsStatusConditionFalse(p.Status.Conditions, v1alpha1.Ready) {
			setConditions(&p.Status, p.group, summary{reason: "Scaling", message: "Applying changes"}, true)
		}
		if err := p.save(ctx); err != nil {
			return result{}, err
		}
	}
	for _, failure := range p.Failures {
		p.event(corev1.EventTypeWarning, "BuildFailed", failure)
	}
	for _, replacement := range p.Replacements {
		p.event(corev1.EventTypeNormal, "ReplacingServer", replacement)
	}
	if p.Status.RepairStopped != "" && !repairWasStopped {
		p.event(corev1.EventTypeWarning, reasonRepairStopped,
			"Not replacing unhealthy servers: "+p.Status.RepairStopped)
	}

	var unresolved error
	if p.ids, unresolved = p.resolve(ctx, p.group, p.Plan, c.readUserData); unresolved != nil {
		p.DropCreates()
	}
	creates := slices.ContainsFunc(p.Steps, plan.Step.Creates)
	err := mostSerious([]error{unresolved, p.apply(ctx)})
	if apierrors.IsConflict(err) {
		err = nil // The group was edited, and the next reconcile is already queued.
	}
	if creates && err == nil {
		p.Status.QuotaBackoff = nil
	}
	s := summarize(p.group, p.Plan, err)
	r := result{inProgress: p.InProgress || err != nil, wrote: p.wrote.Load(), recheckAt: p.RecheckAt}
	if err != nil && (s.reason == reasonQuota || s.reason == reasonServerGroupFull) {
		p.Status.QuotaBackoff = plan.NextQuotaBackoff(p.Status.QuotaBackoff, time.Now(), s.reason,
			ownership.Cut(s.message, maxMessage))
	}
	if isWait(err) {
		err = nil
	}
	return r, errors.Join(err, c.finish(ctx, group, p.Status, s, (p.InProgress || p.ToReplace > 0) && !s.warn))
}

func (c *Controller) readUserData(ctx context.Context, name string) (config.Secret, error) {
	namespace := c.Config.InstanceGroups.UserDataNamespace
	// At a high verbosity client-go logs each reply, through the logger of the context.
	secret, err := c.Client.CoreV1().Secrets(namespace).Get(klog.NewContext(ctx, logr.Discard()), name,
		metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return "", badSpec("spec.userDataSecret: there is no Secret %s/%s. Create it in that namespace, "+
			"which [InstanceGroups] user-data-namespace names", namespace, name)
	case err != nil:
		return "", fmt.Errorf("spec.userDataSecret: read the Secret %s/%s: %w", namespace, name, err)
	case len(secret.Data[v1alpha1.UserDataKey]) == 0:
		return "", badSpec("spec.userDataSecret: the Secret %s/%s has nothing under the key %s. Put it there",
			namespace, name, v1alpha1.UserDataKey)
	}
	return config.Secret(secret.Data[v1alpha1.UserDataKey]), nil
}

// finish stores the status, even while the controller stops, and raises the summary's Warning.
func (c *Controller) finish(
	ctx context.Context, group *stored, status v1alpha1.Status, s summary, progressing bool,
) error {
	stopping := ctx.Err() != nil
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGracePeriod)
	defer cancel()
	news := !stopping && s.warn && isNews(s, group.Status)
	if !stopping {
		status.Conditions = slices.Clone(status.Conditions)
		setConditions(&status, group.InstanceGroup, s, progressing)
	}
	if err := group.setStatus(ctx, group.same(), status); err != nil {
		return err
	}
	if news {
		c.event(group, corev1.EventTypeWarning, s.reason, s.message)
	}
	return nil
}

func (c *Controller) event(group *stored, kind, reason, message string) {
	c.Recorder.Event(&corev1.ObjectReference{
		APIVersion: v1alpha1.Resource().GroupVersion().String(), Kind: v1alpha1.Kind, Name: group.Name, UID: group.UID,
	}, kind, reason, message)
}
