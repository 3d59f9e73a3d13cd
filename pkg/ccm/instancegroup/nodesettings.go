package instancegroup

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/setting"
)

// NodeLabels gives the labels that a group puts on its Nodes.
func NodeLabels(group *v1alpha1.InstanceGroup) map[string]string {
	labels := map[string]string{}
	maps.Copy(labels, group.Spec.Labels)
	labels[v1alpha1.GroupLabel] = label.Sanitize(group.Name)
	return labels
}

// NodeTaints gives the taints that a group puts on its Nodes.
func NodeTaints(group *v1alpha1.InstanceGroup) []corev1.Taint {
	var taints []corev1.Taint
	for _, taint := range group.Spec.Taints {
		taints = append(taints, corev1.Taint{Key: taint.Key, Value: taint.Value, Effect: taint.Effect})
	}
	return taints
}

// checkNodeSettings finds what the API server would refuse on a Node, which the schema cannot say.
func checkNodeSettings(spec v1alpha1.Spec) (problems []string) {
	check := func(field, key, value string) {
		if found := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(found) > 0 {
			problems = append(problems, fmt.Sprintf("%s: %s: %s", field, setting.Quote(key+"="+value), found[0]))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.Labels)) {
		check("spec.labels", key, spec.Labels[key])
	}
	for _, taint := range spec.Taints {
		if check("spec.taints", taint.Key, taint.Value); taint.Key == cloudproviderapi.TaintExternalCloudProvider {
			problems = append(problems,
				"spec.taints: remove "+taint.Key+", which marks a Node that is not initialised yet")
		}
	}
	return problems
}

// nodePatch is a JSON merge patch. It replaces the whole list of taints, so it names a resource version.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels"`
		Annotations     map[string]string  `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		Taints []corev1.Taint `json:"taints"`
	} `json:"spec"`
}

// patchFor gives a Node the group's labels and taints, and removes those that the group gave it
// earlier. It is nil if there is nothing to change.
func patchFor(node *corev1.Node, group *v1alpha1.InstanceGroup) *nodePatch {
	labels, taints := NodeLabels(group), NodeTaints(group)
	// No label has a colon in its key, so one list holds both kinds.
	taintName := func(t corev1.Taint) string { return t.Key + ":" + string(t.Effect) }
	before, applied := setting.Split(node.Annotations[v1alpha1.AppliedAnnotation]), slices.Sorted(maps.Keys(labels))

	patch := &nodePatch{}
	patch.Metadata.ResourceVersion, patch.Metadata.Labels = node.ResourceVersion, map[string]*string{}
	for key, value := range labels {
		if now, exists := node.Labels[key]; !exists || now != value {
			patch.Metadata.Labels[key] = &value
		}
	}
	for _, key := range before {
		if metav1.HasLabel(node.ObjectMeta, key) && !slices.Contains(applied, key) {
			patch.Metadata.Labels[key] = nil
		}
	}
	for _, taint := range taints {
		applied = append(applied, taintName(taint))
	}
	same := func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }
	has := func(list []corev1.Taint, a corev1.Taint) bool {
		return slices.ContainsFunc(list, func(b corev1.Taint) bool { return same(a, b) })
	}
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool {
		return (slices.Contains(before, taintName(t)) || slices.Contains(applied, taintName(t))) && !has(taints, t)
	})
	for _, taint := range taints {
		if !has(patch.Spec.Taints, taint) {
			patch.Spec.Taints = append(patch.Spec.Taints, taint)
		}
	}
	if len(patch.Metadata.Labels) == 0 && slices.Equal(before, applied) &&
		slices.EqualFunc(patch.Spec.Taints, node.Spec.Taints, same) {
		return nil
	}
	patch.Metadata.Annotations = map[string]string{v1alpha1.AppliedAnnotation: strings.Join(applied, ",")}
	return patch
}

func updateNode(ctx context.Context, client kubernetes.Interface, name string, group *v1alpha1.InstanceGroup) error {
	return ignoreNotFound(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		patch := patchFor(node, group)
		if patch == nil {
			return nil
		}
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		return patchNode(ctx, client, name, string(body))
	}))
}

// NodeInitializer gives a joining Node its group's labels and taints. The cloud node controller
// waits for it, so they are there before any pod can be scheduled.
type NodeInitializer struct {
	client kubernetes.Interface
	nova   *nova.Client
	groups *cache.Value[[]*v1alpha1.InstanceGroup]
}

// NewNodeInitializer does no I/O.
func NewNodeInitializer(
	client kubernetes.Interface, groups dynamic.Interface, cloud *openstack.Client,
) *NodeInitializer {
	return &NodeInitializer{
		client: client, nova: nova.New(cloud),
		groups: cache.NewValue(func(ctx context.Context) ([]*v1alpha1.InstanceGroup, error) {
			return List(ctx, groups)
		}),
	}
}

// Initialize does nothing for a server that belongs to no group.
func (n *NodeInitializer) Initialize(ctx context.Context, nodeName, serverID string) error {
	groups, err := n.groups.Get(ctx, 0)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil // Without the CRD or its role, no group has made a server.
	}
	if err != nil {
		return err
	}
	for _, group := range groups {
		owns, err := n.owns(ctx, group, serverID)
		if err == nil && owns {
			err = updateNode(ctx, n.client, nodeName, group)
		}
		if err != nil {
			return fmt.Errorf("apply the labels and taints of InstanceGroup %s: %w", group.Name, err)
		}
	}
	return nil
}

func (n *NodeInitializer) owns(ctx context.Context, group *v1alpha1.InstanceGroup, serverID string) (bool, error) {
	members := group.Status.Members
	if slices.ContainsFunc(members, func(m v1alpha1.Member) bool { return m.ServerID == serverID }) {
		return true, nil
	}
	if !slices.ContainsFunc(members, func(m v1alpha1.Member) bool { return m.UnconfirmedSince != nil }) {
		return false, nil
	}
	// The controller died before it could record a server's ID.
	server, err := n.nova.GetServer(ctx, serverID)
	return server.Metadata[plan.OwnerKey] == string(group.UID), err
}
