package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
)

// evictionPatience cuts short the waits that client-go makes on a refusal with Retry-After,
// which a disruption budget gives until its controller has caught up.
const evictionPatience = 5 * time.Second

// drainingError says that pods are still on the Node. It is a wait, not a failure.
type drainingError struct {
	left int
	why  string
}

func (e *drainingError) Error() string { return fmt.Sprintf("pods left: %d; %s", e.left, e.why) }

// drain cordons a Node and asks its pods to leave. It returns nil once they all have.
func drain(ctx context.Context, client kubernetes.Interface, name string) error {
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err == nil && !node.Spec.Unschedulable {
		err = patchNode(ctx, client, name, `{"spec":{"unschedulable":true}}`)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String(),
	})
	if err != nil {
		return err
	}
	waiting := &drainingError{}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if !holdsNode(pod, node) {
			continue
		}
		waiting.left++
		switch err := evict(ctx, client, pod); {
		case apierrors.IsTooManyRequests(err):
			waiting.why = fmt.Sprintf("a disruption budget holds pod %s/%s", pod.Namespace, pod.Name)
		case errors.Is(err, context.DeadlineExceeded):
			waiting.why = fmt.Sprintf("the eviction of pod %s/%s is put off", pod.Namespace, pod.Name)
		case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err):
			return fmt.Errorf("evict pod %s/%s: %w", pod.Namespace, pod.Name, err)
		case waiting.why == "":
			waiting.why = fmt.Sprintf("pod %s/%s is stopping", pod.Namespace, pod.Name)
		}
	}
	if waiting.left > 0 {
		return waiting
	}
	// Load balancers would otherwise keep the Node until its server is found to be gone.
	if _, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]; !excluded {
		err = patchNode(ctx, client, name, `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":""}}}`)
	}
	return err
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
	ctx, cancel := context.WithTimeout(ctx, evictionPatience)
	defer cancel()
	return client.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		// A StatefulSet's next pod has the same name, on another Node.
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	})
}
