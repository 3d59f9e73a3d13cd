package autoscaler

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
	"github.com/moorline/moorline/pkg/setting"
)

// resizePatch is a JSON merge patch that fails if the group has changed since it was read.
type resizePatch struct {
	Metadata struct {
		ResourceVersion string            `json:"resourceVersion,omitempty"`
		Annotations     map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Replicas int32 `json:"replicas"`
	} `json:"spec"`
}

func (s *Service) resize(
	ctx context.Context, name string, decide func(*v1alpha1.InstanceGroup, *resizePatch) error,
) (*protocol.Empty, error) {
	defer s.groups.Forget()
	client := s.Groups.Resource(v1alpha1.Resource())
	return &protocol.Empty{}, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		group, err := v1alpha1.Decode(object)
		if err != nil {
			return err
		}
		if err := checkAutoscaled(group); err != nil {
			return err
		}
		patch := &resizePatch{}
		patch.Metadata.ResourceVersion, patch.Spec.Replicas = group.ResourceVersion, group.Spec.Replicas
		if err := decide(group, patch); err != nil {
			return err
		}
		body, err := json.Marshal(patch)
		if err != nil {
			return err
		}
		if _, err = client.Patch(ctx, name, types.MergePatchType, body, metav1.PatchOptions{}); err == nil {
			klog.FromContext(ctx).Info("The autoscaler resized a group",
				"instanceGroup", name, "from", group.Spec.Replicas, "to", patch.Spec.Replicas)
		}
		return err
	})
}

// NodeGroupIncreaseSize raises replicas, up to the maximum.
func (s *Service) NodeGroupIncreaseSize(ctx context.Context, request *protocol.Resize) (*protocol.Empty, error) {
	return s.resize(ctx, request.GetGroup(), func(group *v1alpha1.InstanceGroup, patch *resizePatch) error {
		switch delta := request.GetDelta(); {
		case delta <= 0:
			return status.Errorf(codes.OutOfRange, "an increase must be positive, not %d", delta)
		case delta > group.Spec.Autoscaling.Max-group.Spec.Replicas:
			return status.Errorf(codes.OutOfRange, "cannot add %d to %d replicas: spec.autoscaling.max is %d",
				delta, group.Spec.Replicas, group.Spec.Autoscaling.Max)
		}
		patch.Spec.Replicas += request.GetDelta()
		return nil
	})
}

// NodeGroupDecreaseTargetSize gives up servers that have not joined, and never a Node.
func (s *Service) NodeGroupDecreaseTargetSize(ctx context.Context, request *protocol.Resize) (*protocol.Empty, error) {
	return s.resize(ctx, request.GetGroup(), func(group *v1alpha1.InstanceGroup, patch *resizePatch) error {
		var joined int32
		var unjoined []string
		for _, m := range slices.Backward(group.Status.Members) {
			switch {
			case leaving(group, m):
			case m.Node != "":
				joined++
			default:
				unjoined = append(unjoined, m.Name)
			}
		}
		switch delta := request.GetDelta(); {
		case delta >= 0:
			return status.Errorf(codes.OutOfRange, "a decrease must be negative, not %d", delta)
		case group.Spec.Replicas+delta < joined:
			return status.Errorf(codes.OutOfRange, "cannot take %d from %d replicas: %d have joined as Nodes",
				-delta, group.Spec.Replicas, joined)
		}
		patch.Spec.Replicas += request.GetDelta()
		// They are named, since shrinking would take a stopped Node before a server that is still building.
		patch.remove(group, unjoined[:max(0, len(unjoined)-int(patch.Spec.Replicas-joined))])
		return nil
	})
}

// NodeGroupDeleteNodes lowers replicas and names who goes in one edit, so no other member goes instead.
func (s *Service) NodeGroupDeleteNodes(ctx context.Context, request *protocol.Removal) (*protocol.Empty, error) {
	return s.resize(ctx, request.GetGroup(), func(group *v1alpha1.InstanceGroup, patch *resizePatch) error {
		var names []string
		for _, node := range request.GetNodes() {
			m, found := memberOf(group, node)
			if !found {
				return status.Errorf(codes.NotFound, "Node %q with provider ID %q is not in InstanceGroup %s",
					node.GetName(), node.GetProviderId(), group.Name)
			}
			if !leaving(group, m) && !slices.Contains(names, m.Name) {
				names = append(names, m.Name)
				patch.Spec.Replicas--
			}
		}
		if len(names) > 0 && patch.Spec.Replicas < group.Spec.Autoscaling.Min {
			return status.Errorf(codes.OutOfRange, "cannot remove %d of %d replicas: spec.autoscaling.min is %d",
				len(names), group.Spec.Replicas, group.Spec.Autoscaling.Min)
		}
		patch.remove(group, names)
		return nil
	})
}

// remove adds members to the annotation, and drops the names of those that are gone.
func (p *resizePatch) remove(group *v1alpha1.InstanceGroup, names []string) {
	earlier := slices.DeleteFunc(setting.Split(group.Annotations[v1alpha1.RemoveAnnotation]), func(name string) bool {
		return !slices.ContainsFunc(group.Status.Members, func(m v1alpha1.Member) bool { return m.Name == name })
	})
	p.Metadata.Annotations = map[string]string{v1alpha1.RemoveAnnotation: strings.Join(append(earlier, names...), ",")}
}
