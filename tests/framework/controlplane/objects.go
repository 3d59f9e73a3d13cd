package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
)

// kindTimeout is how long a new CustomResourceDefinition may take to be served.
const kindTimeout = 30 * time.Second

// Decode splits a YAML stream into its objects.
func Decode(manifest string) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(manifest), len(manifest))
	for {
		var object *unstructured.Unstructured
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}

// Apply creates or updates each object of a YAML stream; those that name no namespace go into
// the one given. An unknown field is an error.
func (c *Cluster) Apply(ctx context.Context, namespace, manifest string) error {
	return c.apply(ctx, namespace, manifest, nil)
}

// Validate is Apply to the default namespace, but stores nothing.
func (c *Cluster) Validate(ctx context.Context, manifest string) error {
	return c.apply(ctx, metav1.NamespaceDefault, manifest, []string{metav1.DryRunAll})
}

func (c *Cluster) apply(ctx context.Context, namespace, manifest string, dryRun []string) error {
	objects, err := Decode(manifest)
	if err != nil {
		return err
	}
	for _, object := range objects {
		resource, err := c.resourceOf(ctx, object, namespace)
		if err == nil {
			_, err = resource.Apply(ctx, object.GetName(), object,
				metav1.ApplyOptions{FieldManager: "tests", Force: true, DryRun: dryRun})
		}
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

func (c *Cluster) resourceOf(
	ctx context.Context, object *unstructured.Unstructured, namespace string,
) (dynamic.ResourceInterface, error) {
	ctx, cancel := context.WithTimeout(ctx, kindTimeout)
	defer cancel()
	if object.GetNamespace() != "" {
		namespace = object.GetNamespace()
	}
	kind := object.GroupVersionKind()
	var found dynamic.ResourceInterface
	err := Poll(ctx, func() error {
		served, err := c.Client.Discovery().ServerResourcesForGroupVersion(object.GetAPIVersion())
		if err != nil {
			return err
		}
		for _, r := range served.APIResources {
			if r.Kind != kind.Kind || strings.Contains(r.Name, "/") {
				continue
			}
			all := c.Dynamic.Resource(kind.GroupVersion().WithResource(r.Name))
			if found = all; r.Namespaced {
				found = all.Namespace(namespace)
			}
			return nil
		}
		return &meta.NoKindMatchError{GroupKind: kind.GroupKind()}
	})
	return found, err
}

// Reset removes the objects that our programs and the sidecars act on, finalizers and all.
// Namespaces, Secrets, workloads, rights and CustomResourceDefinitions stay.
func (c *Cluster) Reset(ctx context.Context) error {
	for version, names := range map[schema.GroupVersion][]string{
		{Version: "v1"}: {"services", "nodes", "pods", "persistentvolumeclaims", "persistentvolumes", "events"},
		{Group: "discovery.k8s.io", Version: "v1"}:    {"endpointslices"},
		{Group: "coordination.k8s.io", Version: "v1"}: {"leases"},
		{Group: "storage.k8s.io", Version: "v1"}: {
			"storageclasses", "csinodes", "volumeattachments", "volumeattributesclasses",
		},
		{Group: "snapshot.storage.k8s.io", Version: "v1"}: {
			"volumesnapshots", "volumesnapshotcontents", "volumesnapshotclasses",
		},
		{Group: "moorline.io", Version: "v1alpha1"}: {"instancegroups"},
	} {
		for _, name := range names {
			if err := removeAll(ctx, c.Dynamic.Resource(version.WithResource(name))); err != nil {
				return fmt.Errorf("removing %s: %w", name, err)
			}
		}
	}
	return nil
}

func removeAll(ctx context.Context, all dynamic.NamespaceableResourceInterface) error {
	// These two labels are on the API server's own Service and Lease.
	list, err := all.List(ctx,
		metav1.ListOptions{LabelSelector: "component!=apiserver,!apiserver.kubernetes.io/identity"})
	if err != nil {
		return ignoreNotFound(err)
	}
	for _, object := range list.Items {
		resource := all.Namespace(object.GetNamespace())
		err := resource.Delete(ctx, object.GetName(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
		if err == nil && len(object.GetFinalizers()) > 0 {
			_, err = resource.Patch(ctx, object.GetName(), types.MergePatchType,
				[]byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		}
		if ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
