package autoscaler

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/autoscaler/protocol"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack/nova"
)

const (
	flavorMaxAge = time.Hour

	// A template errs on the small side, or the autoscaler would add Nodes on which the pod does not fit.
	// The kernel keeps some memory, and the kubelet's eviction thresholds keep some of both.
	usableMemoryPercent = 93
	memoryThresholdMiB  = 100
	usableDiskPercent   = 85
	kubeletMaxPods      = 110
)

type flavor struct {
	nova.Flavor
	nova.FlavorSize
}

func (s *Service) readFlavor(ctx context.Context, nameOrID string) (f flavor, err error) {
	client := nova.New(s.Cloud)
	if f.Flavor, err = instancegroup.FindFlavor(ctx, client, nameOrID); err == nil {
		f.FlavorSize, err = client.GetFlavorSize(ctx, f.ID)
	}
	return f, err
}

// NodeGroupTemplateNodeInfo describes the Node of a group's next server, for scaling up from zero.
func (s *Service) NodeGroupTemplateNodeInfo(
	ctx context.Context, query *protocol.GroupQuery,
) (*protocol.Template, error) {
	group, err := s.group(ctx, query.GetGroup())
	if err != nil {
		return nil, err
	}
	f, err := s.flavors.Get(ctx, group.Spec.Flavor, flavorMaxAge)
	if err != nil {
		return nil, err
	}
	identity, err := s.Cloud.Identity(ctx)
	if err != nil {
		return nil, err
	}
	node, err := templateNode(group, f, identity.Region).Marshal()
	return &protocol.Template{Node: node, NodeBytes: node}, err
}

func templateNode(group *v1alpha1.InstanceGroup, f flavor, region string) *corev1.Node {
	labels := map[string]string{
		corev1.LabelHostname: "template", corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
		corev1.LabelInstanceTypeStable: label.Sanitize(f.Name), corev1.LabelTopologyRegion: label.Sanitize(region),
	}
	perZone := map[string]int{}
	for _, m := range group.Status.Members {
		if !leaving(group, m) {
			perZone[m.Zone]++
		}
	}
	if zone := label.Sanitize(plan.EmptiestZone(group, perZone)); zone != "" {
		// The second is the CSI driver's, which a pod with a claim needs.
		labels[corev1.LabelTopologyZone], labels["topology.cinder.csi.openstack.org/zone"] = zone, zone
	}
	maps.Copy(labels, instancegroup.NodeLabels(group))
	if volume := group.Spec.BootVolume; volume != nil {
		f.DiskGiB = int64(volume.SizeGiB)
	}
	memoryMiB := max(0, f.MemoryMiB*usableMemoryPercent/100-memoryThresholdMiB)
	size := corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(f.CPUs, resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(memoryMiB<<20, resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(f.DiskGiB<<30*usableDiskPercent/100, resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(kubeletMaxPods, resource.DecimalSI),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: group.Name + "-template", Labels: labels},
		Spec:       corev1.NodeSpec{Taints: instancegroup.NodeTaints(group)},
		Status: corev1.NodeStatus{
			Capacity: size, Allocatable: size,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}
