// Package autoscaler lets Kubernetes' cluster autoscaler scale instance groups, through its
// externalgrpc provider. It only reads and edits InstanceGroups, so every replica can serve it.
package autoscaler

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/dynamic"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cache"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
	"github.com/moorline/moorline/pkg/openstack"
)

// groupsMaxAge lets one list answer the many calls of one of the autoscaler's loops.
const groupsMaxAge = 10 * time.Second

// Options are what a Service works with.
type Options struct {
	Groups dynamic.Interface
	Cloud  *openstack.Client
	// Regional is true if new Nodes get provider IDs with a region.
	Regional bool
}

// Service answers the autoscaler.
type Service struct {
	protocol.UnimplementedCloudProviderServer
	Options
	groups  *cache.Value[[]*v1alpha1.InstanceGroup]
	flavors *cache.Cache[string, flavor]
}

// New does no I/O.
func New(options Options) *Service {
	s := &Service{Options: options}
	s.flavors = cache.New(s.readFlavor)
	s.groups = cache.NewValue(func(ctx context.Context) ([]*v1alpha1.InstanceGroup, error) {
		return instancegroup.List(ctx, s.Groups)
	})
	return s
}

// checkAutoscaled also refuses a paused group, on which the autoscaler would wait in vain.
func checkAutoscaled(group *v1alpha1.InstanceGroup) error {
	switch {
	case group.DeletionTimestamp != nil:
		return notAutoscaled(group.Name, "is being deleted")
	case group.Spec.Autoscaling == nil:
		return notAutoscaled(group.Name, "has no spec.autoscaling")
	case instancegroup.Paused(group):
		return notAutoscaled(group.Name, "is paused by the annotation "+v1alpha1.PausedAnnotation)
	}
	return nil
}

func notAutoscaled(name, why string) error {
	return status.Errorf(codes.NotFound, "InstanceGroup %q %s", name, why)
}

func (s *Service) autoscaledGroups(ctx context.Context) ([]*v1alpha1.InstanceGroup, error) {
	groups, err := s.groups.Get(ctx, groupsMaxAge)
	return slices.DeleteFunc(slices.Clone(groups), func(group *v1alpha1.InstanceGroup) bool {
		return checkAutoscaled(group) != nil
	}), err
}

func (s *Service) group(ctx context.Context, name string) (*v1alpha1.InstanceGroup, error) {
	groups, err := s.groups.Get(ctx, groupsMaxAge)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(groups, func(group *v1alpha1.InstanceGroup) bool { return group.Name == name })
	if at < 0 {
		return nil, notAutoscaled(name, "does not exist")
	}
	return groups[at], checkAutoscaled(groups[at])
}

func describe(group *v1alpha1.InstanceGroup) *protocol.Group {
	return &protocol.Group{Name: group.Name, Min: group.Spec.Autoscaling.Min, Max: group.Spec.Autoscaling.Max}
}

// Refresh begins each of the autoscaler's loops.
func (s *Service) Refresh(context.Context, *protocol.Empty) (*protocol.Empty, error) {
	s.groups.Forget()
	return &protocol.Empty{}, nil
}

// Cleanup has nothing to release.
func (*Service) Cleanup(context.Context, *protocol.Empty) (*protocol.Empty, error) {
	return &protocol.Empty{}, nil
}

// GPULabel names no label, since a flavor does not tell its GPUs.
func (*Service) GPULabel(context.Context, *protocol.Empty) (*protocol.Empty, error) {
	return &protocol.Empty{}, nil
}

// GetAvailableGPUTypes names none, for the same reason.
func (*Service) GetAvailableGPUTypes(context.Context, *protocol.Empty) (*protocol.Empty, error) {
	return &protocol.Empty{}, nil
}

// NodeGroups lists the groups that have spec.autoscaling.
func (s *Service) NodeGroups(ctx context.Context, _ *protocol.Empty) (*protocol.GroupList, error) {
	groups, err := s.autoscaledGroups(ctx)
	list := &protocol.GroupList{}
	for _, group := range groups {
		list.Groups = append(list.Groups, describe(group))
	}
	return list, err
}

// NodeGroupForNode gives no group for a Node that the autoscaler must leave alone.
func (s *Service) NodeGroupForNode(ctx context.Context, query *protocol.NodeQuery) (*protocol.GroupOfNode, error) {
	groups, err := s.autoscaledGroups(ctx)
	for _, group := range groups {
		if _, found := memberOf(group, query.GetNode()); found {
			return &protocol.GroupOfNode{Group: describe(group)}, nil
		}
	}
	return &protocol.GroupOfNode{}, err
}

// NodeGroupTargetSize is spec.replicas.
func (s *Service) NodeGroupTargetSize(ctx context.Context, query *protocol.GroupQuery) (*protocol.Size, error) {
	group, err := s.group(ctx, query.GetGroup())
	if err != nil {
		return nil, err
	}
	return &protocol.Size{Size: group.Spec.Replicas}, nil
}
