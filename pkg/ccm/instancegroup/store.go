package instancegroup

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

// stored is a group as the API server has it.
type stored struct {
	*v1alpha1.InstanceGroup
	client dynamic.ResourceInterface
}

type patchOperation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

func operation[T any](op, path string, value T) patchOperation {
	content, _ := json.Marshal(value) // Only our own API types get here.
	return patchOperation{Op: op, Path: path, Value: content}
}

// unchanged makes a patch fail if the group has changed since it was read, so that nothing
// is started from an old spec.
func (s *stored) unchanged() patchOperation {
	return operation("add", "/metadata/resourceVersion", s.ResourceVersion)
}

// same lets a patch through after an edit, though not to a later group of the same name.
func (s *stored) same() patchOperation {
	return operation("test", "/metadata/uid", s.UID)
}

func (s *stored) setStatus(ctx context.Context, guard patchOperation, status v1alpha1.Status) error {
	change := operation("add", "/status", status)
	if bytes.Equal(change.Value, operation("add", "/status", s.Status).Value) {
		return nil
	}
	return s.patch(ctx, []patchOperation{guard, change}, "status")
}

func (s *stored) setFinalizer(ctx context.Context, wanted bool) error {
	if slices.Contains(s.Finalizers, v1alpha1.Finalizer) == wanted {
		return nil
	}
	finalizers := slices.DeleteFunc(append([]string{}, s.Finalizers...), func(f string) bool {
		return f == v1alpha1.Finalizer
	})
	if wanted {
		finalizers = append(finalizers, v1alpha1.Finalizer)
	}
	return s.patch(ctx, []patchOperation{s.unchanged(), operation("add", "/metadata/finalizers", finalizers)})
}

// patch copies back only the fields that we write, so the reconcile keeps the spec that it planned for.
func (s *stored) patch(ctx context.Context, operations []patchOperation, subresources ...string) error {
	body, err := json.Marshal(operations)
	if err != nil {
		return err
	}
	object, err := s.client.Patch(ctx, s.Name, types.JSONPatchType, body, metav1.PatchOptions{}, subresources...)
	if err != nil {
		return fmt.Errorf("update InstanceGroup %s: %w", s.Name, err)
	}
	now, err := v1alpha1.Decode(object)
	if err == nil {
		s.ResourceVersion, s.Finalizers, s.Status = now.ResourceVersion, now.Finalizers, now.Status
	}
	return err
}
