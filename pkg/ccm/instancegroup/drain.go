package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
)

// evictionTimeout cuts short the waits that client-go makes on a refusal with Retry-After,
// which a disruption budget gives until its controller has caught up.
const evictionTimeout = 5 * time.Second

// LoadBalancers is what instance groups need to know of the Service controller.
type LoadBalancers interface {
	// ServicesUsing names the Services whose pools may still hold the Node.
	ServicesUsing(node *corev1.Node) []string
}

// drainingError says that a Node is still in use. It is a wait, not a failure.
type drainingError struct{ why string }

func (e *drainingError) Error() string { return e.why }

// drain cordons a Node and evicts its pods. Once they have left, it takes the Node out of the load balancers.
func (p *executor) drain(ctx context.Context, member *v1alpha1.Member, step plan.Step) error {
	node, err := p.client.CoreV1().Nodes().Get(ctx, step.Name, metav1.GetOptions{})
	if err == nil && !node.Spec.Unschedulable {
		if err = patchNode(ctx, p.client, node.Name, `{"spec":{"unschedulable":true}}`); err == nil {
			p.event(corev1.EventTypeNormal, "CordonedNode", "Cordoned Node "+node.Name+". Evicting its pods")
		}
	}
	if err != nil {
		return ignoreNotFound(err)
	}
	left := evictPods(ctx, p.client, node)
	if left != nil && !step.Overdue {
		return left
	}
	const exclude = `{"metadata":{"labels":{"` + corev1.LabelNodeExcludeBalancers + `":""}}}`
	if err := patchNode(ctx, p.client, node.Name, exclude); err != nil {
		return ignoreNotFound(err)
	}
	if member.DrainedAt = new(metav1.Now()); left == nil {
		p.event(corev1.EventTypeNormal, "DrainedNode", "Drained Node "+node.Name)
	} else {
		p.event(corev1.EventTypeWarning, "DrainTimedOut", fmt.Sprintf(
			"Node %s was not drained within spec.rollingUpdate.drainTimeout, and is removed anyway: %v",
			node.Name, left))
	}
	return nil
}

func (p *executor) awaitPools(ctx context.Context, step plan.Step) error {
	if p.loadBalancers == nil {
		return nil
	}
	node, err := p.client.CoreV1().Nodes().Get(ctx, step.Name, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	services := p.loadBalancers.ServicesUsing(node)
	if len(services) == 0 {
		return nil
	}
	why := fmt.Sprintf("the Node is still in the pools of Service %s; see its Events (Services left: %d)",
		slices.Min(services), len(services))
	if !step.Overdue {
		return &drainingError{why}
	}
	p.event(corev1.EventTypeWarning, "DrainTimedOut", fmt.Sprintf(
		"Node %s did not leave its load balancers within %.0f minutes, and is removed anyway: %s",
		node.Name, plan.PoolsTimeout.Minutes(), why))
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// evictPods returns nil once no pod holds the Node.
func evictPods(ctx context.Context, client kubernetes.Interface, node *corev1.Node) error {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node.Name).String(),
	})
	if err != nil {
		return fmt.Errorf("list the Node's pods: %w", err)
	}
	left, why := 0, ""
	for i := range pods.Items {
		pod := &pods.Items[i]
		if !holdsNode(pod, node) {
			continue
		}
		left++
		err := evict(ctx, client, pod)
		switch budget, held := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); {
		case held:
			why = fmt.Sprintf("a disruption budget holds pod %s/%s: %s", pod.Namespace, pod.Name, budget.Message)
		case apierrors.IsTooManyRequests(err), errors.Is(err, context.DeadlineExceeded):
			why = fmt.Sprintf("the API server has put off the eviction of pod %s/%s", pod.Namespace, pod.Name)
		case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
			return fmt.Errorf("evict pod %s/%s: %w", pod.Namespace, pod.Name, err)
		case why == "":
			why = fmt.Sprintf("pod %s/%s is stopping", pod.Namespace, pod.Name)
		}
	}
	if left > 0 {
		return &drainingError{fmt.Sprintf("%s (pods left: %d)", why, left)}
	}
	return nil
}

func patchNode(ctx context.Context, client kubernetes.Interface, name, patch string) error {
	_, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}

// holdsNode is false for a pod that has ended, that belongs to the Node itself, or whose end
// no kubelet is left to confirm.
func holdsNode(pod *corev1.Pod, node *corev1.Node) bool {
	owner := metav1.GetControllerOf(pod)
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	abandoned := pod.DeletionTimestamp != nil && !isReady(node) && time.Now().After(pod.DeletionTimestamp.Time)
	return pod.Spec.NodeName == node.Name && !static && !abandoned && (owner == nil || owner.Kind != "DaemonSet") &&
		pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

func evict(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, evictionTimeout)
	defer cancel()
	return client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// A StatefulSet's next pod has the same name, on another Node.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	})
}
