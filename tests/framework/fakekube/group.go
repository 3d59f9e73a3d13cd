package fakekube

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

// Unstructured converts a group for a dynamic client.
func Unstructured(group *v1alpha1.InstanceGroup) *unstructured.Unstructured {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(group)
	if err != nil {
		panic(err)
	}
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(v1alpha1.Resource().GroupVersion().WithKind(v1alpha1.Kind))
	return object
}
