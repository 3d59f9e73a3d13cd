package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/loadbalancer/annotation"
	"github.com/moorline/moorline/pkg/cli/installation"
)

// maxManifestSize is well above what a whole chart renders to.
const maxManifestSize = 16 << 20

// Proposal is the objects of a manifest, as they would be after kubectl apply.
type Proposal struct {
	services []*v1.Service
	groups   []*v1alpha1.InstanceGroup
}

// Propose has the API server work the objects out in a dry run, so they get its defaults,
// its checks and what the live objects already hold. Other kinds are passed over.
func Propose(ctx context.Context, kube *installation.Kube, manifest io.Reader, namespace string) (*Proposal, error) {
	objects, err := decode(manifest)
	if err != nil {
		return nil, err
	}
	proposal := &Proposal{}
	for _, object := range objects {
		if err := proposal.add(ctx, kube, object, namespace); err != nil {
			return nil, fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	if len(proposal.services)+len(proposal.groups) == 0 {
		return nil, errors.New("it holds no Service and no InstanceGroup")
	}
	return proposal, nil
}

func (p *Proposal) add(
	ctx context.Context, kube *installation.Kube, object *unstructured.Unstructured, namespace string,
) error {
	switch object.GroupVersionKind() {
	case v1.SchemeGroupVersion.WithKind("Service"):
		client := kube.Dynamic.Resource(v1.SchemeGroupVersion.WithResource("services")).Namespace(
			cmp.Or(object.GetNamespace(), namespace))
		applied, err := dryRun(ctx, client, object)
		if err != nil {
			return err
		}
		service := &v1.Service{}
		p.services = append(p.services, service)
		return runtime.DefaultUnstructuredConverter.FromUnstructured(applied.Object, service)
	case v1alpha1.Resource().GroupVersion().WithKind(v1alpha1.Kind):
		applied, err := dryRun(ctx, kube.Dynamic.Resource(v1alpha1.Resource()), object)
		if err != nil {
			return err
		}
		group, err := v1alpha1.Decode(applied)
		p.groups = append(p.groups, group)
		return err
	}
	return nil
}

func decode(manifest io.Reader) ([]*unstructured.Unstructured, error) {
	limited := &io.LimitedReader{R: manifest, N: maxManifestSize + 1}
	decoder := yaml.NewYAMLOrJSONDecoder(limited, 4096)
	var objects []*unstructured.Unstructured
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		switch {
		case limited.N == 0:
			return nil, errors.New("it is larger than the limit of 16 MiB")
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case object.IsList():
			list, err := object.ToList()
			if err != nil {
				return nil, err
			}
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		default:
			objects = append(objects, object)
		}
	}
}

func dryRun(
	ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	dry := []string{metav1.DryRunAll}
	live, err := client.Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return client.Create(ctx, object,
			metav1.CreateOptions{DryRun: dry, FieldValidation: metav1.FieldValidationStrict})
	}
	if err != nil {
		return nil, err
	}
	if _, applied := live.GetAnnotations()[v1.LastAppliedConfigAnnotation]; !applied {
		return client.Update(ctx, replacement(object, live),
			metav1.UpdateOptions{DryRun: dry, FieldValidation: metav1.FieldValidationStrict})
	}
	patchType, patch, err := applyPatch(object, live)
	if err != nil {
		return nil, err
	}
	return client.Patch(ctx, object.GetName(), patchType, patch,
		metav1.PatchOptions{DryRun: dry, FieldValidation: metav1.FieldValidationStrict})
}

// replacement takes the file as the whole truth about an object that Helm or the like keeps.
// With no record of an earlier apply a patch would only add, and hide what closing a port costs.
func replacement(object, live *unstructured.Unstructured) *unstructured.Unstructured {
	annotations := map[string]string{}
	for _, writtenBack := range []string{annotation.LoadBalancerID, annotation.Address, annotation.State} {
		if value, ok := live.GetAnnotations()[writtenBack]; ok {
			annotations[writtenBack] = value
		}
	}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
	object.SetFinalizers(live.GetFinalizers())
	object.SetResourceVersion(live.GetResourceVersion())
	return object
}

// applyPatch is the three-way patch that kubectl apply sends.
func applyPatch(object, live *unstructured.Unstructured) (types.PatchType, []byte, error) {
	if object.GetAnnotations() == nil {
		// kubectl always adds one of its own, so dropping the file's last one spares the others.
		object.SetAnnotations(map[string]string{})
	}
	object.SetNamespace(live.GetNamespace())
	wanted, wantedErr := object.MarshalJSON()
	current, currentErr := live.MarshalJSON()
	schema, schemaErr := strategicpatch.NewPatchMetaFromStruct(v1.Service{})
	if err := errors.Join(wantedErr, currentErr, schemaErr); err != nil {
		return "", nil, err
	}
	previous := []byte(live.GetAnnotations()[v1.LastAppliedConfigAnnotation])
	if object.GetKind() == v1alpha1.Kind {
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(previous, wanted, current)
		return types.MergePatchType, patch, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(previous, wanted, current, schema, true)
	return types.StrategicMergePatchType, patch, err
}
