package service

import (
	"reflect"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/cloud-provider/service/helpers"

	"github.com/moorline/moorline/pkg/ccm/loadbalancer"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/model"
)

const (
	byUID    = "uid"
	byPodKey = "podKey"
	// clusterService is the Service whose UID marks this cluster's resources.
	clusterService = metav1.NamespaceDefault + "/kubernetes"
	// endpointSettleTime merges the slices that change together in a rollout.
	endpointSettleTime = time.Second
)

func indexByUID(object any) ([]string, error) {
	return []string{string(objectOf[*v1.Service](object).UID)}, nil
}

func indexByPodKey(object any) ([]string, error) {
	return model.RecordOf(objectOf[*v1.Service](object)).PodKeys(), nil
}

// concerns adds the Services that stopped being load balancers and still await their
// cleanup. Their class went with their type, so a controller that serves only its own class
// cannot tell whose finalizer that is, and needs our annotation as proof.
func (p Policy) concerns(service *v1.Service) bool {
	if service.Spec.Type == v1.ServiceTypeLoadBalancer {
		return p.Serves(service)
	}
	return helpers.HasLBFinalizer(service) && (!p.ClassOnly || service.Annotations[annotation.LoadBalancerID] != "")
}

func (c *Controller) serviceHandler() cache.ResourceEventHandler {
	return cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { c.serviceSeen(objectOf[*v1.Service](object), initial) },
		DeleteFunc: func(object any) { c.serviceGone(objectOf[*v1.Service](object)) },
		UpdateFunc: func(before, after any) {
			old, service := objectOf[*v1.Service](before), objectOf[*v1.Service](after)
			if old.UID != service.UID {
				// The watch was down while the Service was deleted and made again.
				c.serviceGone(old)
			}
			c.serviceSeen(service, false)
		},
	}
}

func (c *Controller) serviceSeen(service *v1.Service, initial bool) {
	if nameOf(service).String() == clusterService {
		c.setClusterID(service.UID)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tracked[service.UID]
	if t != nil {
		old := t.service
		c.setService(t, service)
		t.claimed = t.claimed || helpers.HasLBFinalizer(service)
		if t.changed(old, service) {
			c.enqueue(t, loadbalancer.Edited, model.Refresh, 0)
		}
		return
	}
	if !c.policy.concerns(service) || service.DeletionTimestamp != nil && !helpers.HasLBFinalizer(service) {
		return
	}
	t = &tracked{claimed: helpers.HasLBFinalizer(service)}
	c.setService(t, service)
	c.tracked[service.UID] = t
	if initial && c.wanted(t) && helpers.HasLBFinalizer(service) && len(service.Status.LoadBalancer.Ingress) > 0 &&
		!annotation.Paused(service) {
		// It looks in sync. The first resync says whether it is.
		c.setState(t, stateReady)
		return
	}
	c.enqueue(t, loadbalancer.Edited, model.Refresh, 0)
}

// serviceGone matters when someone removed our finalizer: the cleanup is still owed.
func (c *Controller) serviceGone(service *v1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.tracked[service.UID]; t != nil {
		c.setService(t, service)
		t.gone = true
		c.enqueue(t, loadbalancer.Edited, model.Refresh, 0)
	}
}

// changed tells other people's edits from the echo of our own writes.
func (t *tracked) changed(old, service *v1.Service) bool {
	switch {
	case !reflect.DeepEqual(old.Spec, service.Spec),
		(old.DeletionTimestamp == nil) != (service.DeletionTimestamp == nil),
		helpers.HasLBFinalizer(old) && !helpers.HasLBFinalizer(service):
		return true
	case !sameStatus(&old.Status.LoadBalancer, &service.Status.LoadBalancer) &&
		(t.published == nil || !sameStatus(t.published, &service.Status.LoadBalancer)):
		return true
	}
	for _, annotations := range []map[string]string{old.Annotations, service.Annotations} {
		for key := range annotations {
			before, had := old.Annotations[key]
			after, has := service.Annotations[key]
			written, ours := t.written[key]
			if (had != has || before != after) && (!ours || written != after) {
				return true
			}
		}
	}
	return false
}

func (c *Controller) endpointsChanged(name types.NamespacedName) {
	object, exists, err := c.services.GetStore().GetByKey(name.String())
	if err != nil || !exists {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tracked[objectOf[*v1.Service](object).UID]
	if t != nil && !t.ignoresEndpoints && t.service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
		c.enqueue(t, loadbalancer.NodesChanged, model.Recheck, endpointSettleTime)
	}
}

func (c *Controller) isLive(uid string) bool {
	objects, err := c.services.GetIndexer().ByIndex(byUID, uid)
	return err == nil && len(objects) > 0 && annotation.Live(objectOf[*v1.Service](objects[0]))
}

// recording returns the live Services that are filed under the key, by name.
func (c *Controller) recording(key string) (services []*v1.Service) {
	// It fails only for an index that does not exist.
	objects, _ := c.services.GetIndexer().ByIndex(byPodKey, key)
	for _, object := range objects {
		if service := objectOf[*v1.Service](object); annotation.Live(service) && c.policy.Serves(service) {
			services = append(services, service)
		}
	}
	slices.SortFunc(services, compareNames)
	return services
}
