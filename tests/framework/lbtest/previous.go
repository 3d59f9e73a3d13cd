package lbtest

import (
	"fmt"
	"net/http"

	v1 "k8s.io/api/core/v1"

	"github.com/moorline/moorline/tests/framework/fakecloud"
)

// BuildAsPrevious makes what cloud-provider-openstack would for the Service in a cluster of the
// default name: a load balancer with those addresses as members, and a floating IP. It gives the
// Service that controller's annotations, finalizer and status, and returns the load balancer.
func BuildAsPrevious(
	cloud *fakecloud.Cloud, provider string, service *v1.Service, members ...string,
) (lb fakecloud.LoadBalancer, err error) {
	type object = map[string]any
	name := fmt.Sprintf("kube_service_kubernetes_%s_%s", service.Namespace, service.Name)
	description := fmt.Sprintf("Kubernetes external service %s/%s from cluster kubernetes",
		service.Namespace, service.Name)
	var listeners []object
	for i, port := range service.Spec.Ports {
		pool := object{
			"name": fmt.Sprintf("pool_%d_%s", i, name), "protocol": port.Protocol, "lb_algorithm": "SOURCE_IP_PORT",
		}
		listener := object{
			"name": fmt.Sprintf("listener_%d_%s", i, name), "tags": []string{name},
			"protocol": port.Protocol, "protocol_port": port.Port, "default_pool": pool,
		}
		if provider != "ovn" {
			pool["lb_algorithm"], listener["allowed_cidrs"] = "ROUND_ROBIN", []string{"0.0.0.0/0"}
		}
		var backends []object
		for _, address := range members {
			backends = append(backends,
				object{"address": address, "protocol_port": port.NodePort, "subnet_id": fakecloud.PrivateSubnetID})
		}
		pool["members"], listeners = backends, append(listeners, listener)
	}
	var reply struct{ LoadBalancer fakecloud.LoadBalancer }
	if err := cloud.Do(fakecloud.LoadBalancing, http.MethodPost, "lbaas/loadbalancers", object{"loadbalancer": object{
		"name": name, "description": description, "tags": []string{name}, "provider": provider,
		"vip_subnet_id": fakecloud.PrivateSubnetID, "listeners": listeners,
	}}, &reply); err != nil {
		return lb, err
	}
	cloud.Settle()
	cloud.Edit(func(state *fakecloud.State) { lb = *state.LoadBalancers.Get(reply.LoadBalancer.ID) })
	ip := cloud.AddFloatingIP("Floating IP for "+description, lb.VIPPortID)
	service.Annotations[ID], service.Annotations[Prefix+"load-balancer-address"] = lb.ID, ip.Address
	service.Finalizers = []string{"service.kubernetes.io/load-balancer-cleanup"}
	service.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{
		{IP: ip.Address, IPMode: new(v1.LoadBalancerIPModeVIP)},
	}
	return lb, nil
}
