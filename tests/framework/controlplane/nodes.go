package controlplane

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UninitializedTaint is on a Node until a cloud controller manager has initialised it.
const UninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// NewNode returns a Ready Node as a kubelet with --cloud-provider=external registers it.
// The system UUID of an OpenStack server is its ID.
func NewNode(name, systemUUID string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Spec: corev1.NodeSpec{
			Taints: []corev1.Taint{{Key: UninitializedTaint, Value: "true", Effect: corev1.TaintEffectNoSchedule}},
		},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{SystemUUID: systemUUID},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// Initialised reports whether a Node has its provider ID and has lost UninitializedTaint.
func Initialised(node *corev1.Node) bool {
	for _, taint := range node.Spec.Taints {
		if taint.Key == UninitializedTaint {
			return false
		}
	}
	return node.Spec.ProviderID != ""
}
