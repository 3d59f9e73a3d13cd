package v1alpha1

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Resource names InstanceGroups to a dynamic client.
func Resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "moorline.io", Version: "v1alpha1", Resource: "instancegroups"}
}

// Decode converts what a dynamic client returns.
func Decode(object *unstructured.Unstructured) (*InstanceGroup, error) {
	group := &InstanceGroup{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, group); err != nil {
		return nil, fmt.Errorf("read InstanceGroup %s: %w", object.GetName(), err)
	}
	return group, nil
}
