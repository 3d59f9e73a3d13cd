package service

import (
	"context"
	"encoding/json"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/cloud-provider/service/helpers"
)

// servicePatch is a strategic merge patch of the few fields that we write.
type servicePatch struct {
	Metadata metadataPatch `json:"metadata"`
	Status   *statusPatch  `json:"status,omitempty"`
}

type metadataPatch struct {
	// UID makes the API server refuse the patch if another of the same name has replaced the Service.
	UID              types.UID          `json:"uid,omitempty"`
	Annotations      map[string]*string `json:"annotations,omitempty"`
	AddFinalizers    []string           `json:"finalizers,omitempty"`
	RemoveFinalizers []string           `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
}

type statusPatch struct {
	LoadBalancer ingressPatch `json:"loadBalancer"`
}

type ingressPatch struct {
	Ingress []v1.LoadBalancerIngress `json:"ingress"`
}

// serviceWriter writes to Services by patch alone, and only what differs. The role of
// cloud-provider-openstack has no get, so there is no reading back after a conflict.
type serviceWriter struct {
	client typedcorev1.ServicesGetter
	// status, if set, writes services/status.
	status typedcorev1.ServicesGetter
}

func (w serviceWriter) addFinalizer(ctx context.Context, service *v1.Service) error {
	if helpers.HasLBFinalizer(service) {
		return nil
	}
	patch := servicePatch{Metadata: metadataPatch{AddFinalizers: []string{helpers.LoadBalancerCleanupFinalizer}}}
	return w.send(ctx, service, "adding the finalizer", patch, "status")
}

// release clears the status and removes the finalizer in one write, so that a crash cannot
// leave an address behind on a Service that we no longer look at.
func (w serviceWriter) release(ctx context.Context, service *v1.Service) error {
	if !helpers.HasLBFinalizer(service) {
		return nil
	}
	patch := servicePatch{
		Metadata: metadataPatch{RemoveFinalizers: []string{helpers.LoadBalancerCleanupFinalizer}},
		Status:   &statusPatch{},
	}
	return w.send(ctx, service, "removing the finalizer", patch, "status")
}

func (w serviceWriter) setStatus(ctx context.Context, service *v1.Service, status *v1.LoadBalancerStatus) error {
	if status == nil || sameStatus(&service.Status.LoadBalancer, status) {
		return nil
	}
	patch := servicePatch{Status: &statusPatch{LoadBalancer: ingressPatch{Ingress: status.Ingress}}}
	return w.send(ctx, service, "publishing the address", patch, "status")
}

// setAnnotations removes the annotations whose value is empty.
func (w serviceWriter) setAnnotations(ctx context.Context, service *v1.Service, annotations map[string]string) error {
	changes := map[string]*string{}
	for key, value := range annotations {
		switch {
		case service.Annotations[key] == value:
		case value == "":
			changes[key] = nil
		default:
			changes[key] = &value
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return w.send(ctx, service, "writing annotations", servicePatch{Metadata: metadataPatch{Annotations: changes}})
}

func (w serviceWriter) send(
	ctx context.Context, service *v1.Service, what string, patch servicePatch, subresource ...string,
) error {
	patch.Metadata.UID = service.UID
	client := w.client
	if len(subresource) > 0 && w.status != nil {
		client = w.status
	}
	body, err := json.Marshal(patch)
	if err == nil {
		_, err = client.Services(service.Namespace).Patch(ctx, service.Name, types.StrategicMergePatchType, body,
			metav1.PatchOptions{}, subresource...)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// sameStatus allows for the API server's filling in of ipMode.
func sameStatus(a, b *v1.LoadBalancerStatus) bool {
	return helpers.LoadBalancerStatusEqual(withIPMode(a), withIPMode(b))
}

func withIPMode(status *v1.LoadBalancerStatus) *v1.LoadBalancerStatus {
	status = status.DeepCopy()
	for i, ingress := range status.Ingress {
		if ingress.IP != "" && ingress.IPMode == nil {
			status.Ingress[i].IPMode = new(v1.LoadBalancerIPModeVIP)
		}
	}
	return status
}
