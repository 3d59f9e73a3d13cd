package service

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

// Policy is what the command line says about Services.
type Policy struct {
	ClusterName string
	Workers     int
	// Class is a spec.loadBalancerClass that is served beside Services with no class.
	Class string
	// ClassOnly leaves Services with no class to another controller.
	ClassOnly bool
	// DriftInterval is the time between comparisons with the cloud. Zero turns them off.
	DriftInterval time.Duration
	// DeletionLimit is how many load balancers may have children deleted or replaced in one
	// interval when no change in the cluster asked for it.
	DeletionLimit int
	// ObserveOnly reports differences in Events and writes nothing else.
	ObserveOnly   bool
	AdoptRestored bool
	// TLSSecrets lets Services name Secrets of their namespace as certificates.
	TLSSecrets bool
}

// DefaultPolicy is what an empty command line means.
func DefaultPolicy() Policy {
	return Policy{ClusterName: "kubernetes", Workers: 10, DriftInterval: time.Minute, DeletionLimit: 5}
}

// Serves reports whether the Service is of type LoadBalancer and of a class that is ours.
func (p Policy) Serves(service *v1.Service) bool {
	if service.Spec.Type != v1.ServiceTypeLoadBalancer {
		return false
	}
	if class := service.Spec.LoadBalancerClass; class != nil {
		return *class == p.Class
	}
	return !p.ClassOnly
}
