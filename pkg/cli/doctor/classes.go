package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/csi/controller"
	"github.com/moorline/moorline/pkg/csi/volume"
	"github.com/moorline/moorline/pkg/openstack"
)

// demand is what pending objects are about to ask of the quotas, by the names in openstack.Usage.
type demand map[string]int

const gibibyte = 1 << 30

func cinderClasses(ctx context.Context, kube *installation.Kube) ([]storagev1.StorageClass, error) {
	list, err := kube.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(class storagev1.StorageClass) bool {
		return !installation.IsCinderClass(&class)
	}), nil
}

// readDemand counts the Services and claims that have nothing in the cloud yet.
func readDemand(ctx context.Context, s *installation.Installation) (demand, error) {
	services, servicesErr := s.Kube.Services(ctx)
	classes, classesErr := cinderClasses(ctx, s.Kube)
	claims, claimsErr := s.Kube.CoreV1().PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err := cmp.Or(servicesErr, classesErr, claimsErr); err != nil {
		return nil, err
	}
	var served []loadbalancer.Service
	for _, service := range services {
		if s.Policy.Serves(service) {
			served = append(served, loadbalancer.Service{Object: service})
		}
	}
	ahead := demand{}
	for _, sharing := range loadbalancer.Groups(served) {
		if !slices.ContainsFunc(sharing, func(one loadbalancer.Service) bool {
			return one.Object.Annotations[annotation.LoadBalancerID] != ""
		}) {
			ahead["load balancers"]++
		}
	}
	for _, claim := range claims.Items {
		at := slices.IndexFunc(classes, func(class storagev1.StorageClass) bool {
			return class.Name == ptr.Deref(claim.Spec.StorageClassName, "")
		})
		if at >= 0 && claim.Spec.VolumeName == "" && !installation.WaitsForPod(&claim, &classes[at]) {
			ahead["volumes"]++
			ahead["GiB of volumes"] += int((claim.Spec.Resources.Requests.Storage().Value() + gibibyte - 1) / gibibyte)
		}
	}
	return ahead, nil
}

// checkClasses has the CSI driver's own code judge each StorageClass.
func checkClasses(ctx context.Context, c check, s *installation.Installation) {
	classes, err := cinderClasses(ctx, s.Kube)
	if c.failed("the StorageClasses", err) {
		return
	}
	if len(classes) == 0 {
		c.skip("StorageClasses", "none uses Cinder")
	}
	for _, class := range classes {
		// With several clouds, a Secret or the Nodes' region chooses one for each claim. Any that suits will do.
		var problems []error
		for _, cloud := range s.Driver.Clouds {
			service := volume.New(cloud, volume.Options{
				Settings: func() config.BlockStorage { return s.Driver.Config.BlockStorage },
			})
			problems = append(problems, controller.CheckStorageClass(ctx, service, class.Parameters))
		}
		var cloudErr *openstack.Error
		switch {
		case slices.Contains(problems, nil):
			c.ok("StorageClass %s", class.Name)
		case errors.As(problems[0], &cloudErr):
			c.failed("StorageClass "+class.Name, problems[0])
		default:
			c.add(Error, "Replace the class, whose parameters cannot be edited, or ask for more quota.",
				"StorageClass %s can make no volume: %v", class.Name, problems[0])
		}
	}
}
