package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/openstack"
)

func (i inspector) groups(ctx context.Context) ([]Object, error) {
	groups, err := i.Kube.Groups(ctx)
	var objects []Object
	for _, group := range groups {
		if i.query.wants(group) {
			objects = append(objects, i.group(ctx, group))
		}
	}
	return objects, err
}

func (i inspector) group(ctx context.Context, group *v1alpha1.InstanceGroup) Object {
	o := newObject(v1alpha1.Kind, group)
	o.State = fmt.Sprintf("%d of %d available, %d running",
		group.Status.AvailableReplicas, group.Spec.Replicas, group.Status.ReadyReplicas)
	switch ready := meta.FindStatusCondition(group.Status.Conditions, v1alpha1.Ready); {
	case ready == nil || group.Status.ObservedGeneration < group.Generation:
		o.because(Waiting, "the controller has not seen this version yet; --controllers must name instance-group")
	case ready.Status == metav1.ConditionTrue:
	case meta.IsStatusConditionTrue(group.Status.Conditions, v1alpha1.Progressing):
		o.because(Waiting, "%s", ready.Message)
	default:
		o.because(Failing, "%s", ready.Message)
	}
	switch available := meta.FindStatusCondition(group.Status.Conditions, v1alpha1.Available); {
	case available == nil || available.Status != metav1.ConditionFalse:
	case group.Status.RepairStopped != "" || slices.ContainsFunc(group.Status.Members, overdue):
		o.because(Failing, "%s", available.Message)
	default:
		o.because(Waiting, "%s", available.Message)
	}
	if backoff := group.Status.QuotaBackoff; backoff != nil && time.Until(backoff.Until.Time) > 0 {
		o.because(Waiting, "the next try is in %s. To try now, run `kubectl openstack retry instancegroup %s`",
			duration.HumanDuration(time.Until(backoff.Until.Time)), group.Name)
	}
	if i.query.Name != "" {
		for _, member := range group.Status.Members {
			o.Children = append(o.Children, i.member(ctx, &o, member))
		}
		for _, name := range group.Status.ServerGroups {
			o.Children = append(o.Children, Resource{Kind: "server group", Name: name, Health: Healthy})
		}
	}
	i.explain(&o, group)
	return o
}

// overdue is true once a member has been without a Ready Node for longer than a boot takes.
func overdue(m v1alpha1.Member) bool {
	return m.UnhealthySince != nil && m.Phase != v1alpha1.Removing &&
		time.Since(m.UnhealthySince.Time) > v1alpha1.DefaultNotReadyFor
}

func (i inspector) member(ctx context.Context, o *Object, member v1alpha1.Member) Resource {
	r := Resource{Kind: "server", Name: member.Name, ID: member.ServerID, State: string(member.Phase), Health: Waiting}
	if member.Phase == v1alpha1.Failed {
		r.Health = Failing
	}
	if member.ServerID == "" {
		return r
	}
	switch server, err := i.server(ctx, member.ServerID); {
	case openstack.IsNotFound(err):
		r.State = "gone"
	case err != nil:
		o.cannotSee(err)
		return r
	default:
		r = server
	}
	if r.Health != Healthy {
		o.because(r.Health, "server %s is %s", member.Name, r.State)
	}
	if member.Node != "" {
		node := Resource{Kind: "Node", Name: member.Node, State: "Ready", Health: Healthy}
		if member.UnhealthySince != nil {
			node.State, node.Health = "NotReady", Failing
		}
		r.Children = append(r.Children, node)
	}
	return r
}
