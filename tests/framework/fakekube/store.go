// Package fakekube adds to client-go's object tracker the rules of the API server that controllers
// rely on: resource versions, the UID as a precondition, and finalizers.
package fakekube

import (
	"context"
	"errors"
	"strconv"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	clienttesting "k8s.io/client-go/testing"
)

// Store holds objects. Its callers take turns, for example under the lock that Serve is given.
type Store struct {
	clienttesting.ObjectTracker
	// OnUpdate sees each object that is about to be written, and OnDelete each that is asked to go.
	OnUpdate, OnDelete func(runtime.Object)

	version int
}

// NewStore keeps its objects in the tracker.
func NewStore(tracker clienttesting.ObjectTracker) *Store {
	return &Store{ObjectTracker: tracker, OnUpdate: func(runtime.Object) {}, OnDelete: func(runtime.Object) {}}
}

// Serve answers the client's requests until ctx ends, as it does when a process dies.
func (s *Store) Serve(ctx context.Context, lock sync.Locker, client *clienttesting.Fake) {
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		lock.Lock()
		defer lock.Unlock()
		if ctx.Err() != nil {
			return true, nil, ctx.Err()
		}
		if action.Matches("create", "events") || action.Matches("patch", "events") {
			return true, &v1.Event{}, nil
		}
		// A patch is answered with the object even if, by removing the last finalizer, it deleted it.
		patched := &patchRecorder{Store: s}
		handled, object, err := clienttesting.ObjectReaction(patched)(action)
		if patched.result != nil {
			return true, patched.result, nil
		}
		return handled, object, err
	})
	client.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		request, _ := action.(clienttesting.WatchActionImpl)
		watcher, err := s.Watch(action.GetResource(), action.GetNamespace(), request.ListOptions)
		return true, watcher, err
	})
}

type patchRecorder struct {
	*Store
	result runtime.Object
}

func (p *patchRecorder) Patch(
	resource schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.PatchOptions,
) error {
	err := p.Update(resource, object, namespace)
	if err == nil {
		p.result = object
	}
	return err
}

// Create gives the object a resource version and, unless it has one, a creation time.
func (s *Store) Create(
	resource schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.CreateOptions,
) error {
	fields := Meta(object)
	s.setVersion(fields)
	if fields.GetCreationTimestamp().Time.IsZero() {
		fields.SetCreationTimestamp(metav1.Now())
	}
	return s.ObjectTracker.Create(resource, object, namespace)
}

// Update deletes a terminating object that has lost its last finalizer.
func (s *Store) Update(
	resource schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.UpdateOptions,
) error {
	after := Meta(object)
	old, err := s.Get(resource, namespace, after.GetName())
	if err != nil {
		return err
	}
	before := Meta(old)
	if before.GetUID() != after.GetUID() || before.GetResourceVersion() != after.GetResourceVersion() {
		return apierrors.NewConflict(resource.GroupResource(), after.GetName(),
			errors.New("the object has been modified"))
	}
	s.OnUpdate(object)
	if after.GetDeletionTimestamp() != nil && len(after.GetFinalizers()) == 0 {
		return s.ObjectTracker.Delete(resource, namespace, after.GetName())
	}
	s.setVersion(after)
	return s.ObjectTracker.Update(resource, object, namespace)
}

// Delete only marks an object that has finalizers.
func (s *Store) Delete(resource schema.GroupVersionResource, namespace, name string, _ ...metav1.DeleteOptions) error {
	object, err := s.Get(resource, namespace, name)
	if err != nil || Meta(object).GetDeletionTimestamp() != nil {
		return err
	}
	s.OnDelete(object)
	Meta(object).SetDeletionTimestamp(new(metav1.Now()))
	return s.Update(resource, object, namespace)
}

func (s *Store) setVersion(object metav1.Object) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
}

// Meta returns the metadata of an object, or nil if it has none.
func Meta(object runtime.Object) metav1.Object {
	fields, _ := meta.Accessor(object)
	return fields
}
