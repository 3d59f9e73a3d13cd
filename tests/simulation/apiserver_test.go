package simulation

import (
	"context"
	"errors"
	"strconv"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
)

const clusterID = "c1c1c1c1-0000-4000-8000-000000000000"

func servicesResource() schema.GroupVersionResource {
	return v1.SchemeGroupVersion.WithResource("services")
}

func nodesResource() schema.GroupVersionResource { return v1.SchemeGroupVersion.WithResource("nodes") }

// apiServer adds to client-go's object trackers the rules that the controllers lean on: resource
// versions, the UID as a precondition, and finalizers. Its callers hold the world's lock.
type apiServer struct {
	w            *world
	core, groups store
}

type store struct {
	clienttesting.ObjectTracker
	w *world
}

func newAPIServer(w *world) *apiServer {
	a := &apiServer{
		w:      w,
		core:   store{clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()), w},
		groups: store{newDynamicClient().Tracker(), w},
	}
	a.core.add(servicesResource(),
		&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "kubernetes", UID: clusterID}})
	return a
}

func newDynamicClient() *dynamicfake.FakeDynamicClient {
	return dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(),
		map[schema.GroupVersionResource]string{v1alpha1.Resource(): v1alpha1.Kind + "List"})
}

// clients are for one process, and stop working when it dies.
func (a *apiServer) clients(life context.Context) (*fake.Clientset, *dynamicfake.FakeDynamicClient) {
	typed, dynamic := &fake.Clientset{}, newDynamicClient()
	a.core.serve(life, &typed.Fake)
	a.groups.serve(life, &dynamic.Fake)
	return typed, dynamic
}

func (s store) serve(life context.Context, client *clienttesting.Fake) {
	react := clienttesting.ObjectReaction(s)
	client.PrependReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		s.w.mu.Lock()
		defer s.w.mu.Unlock()
		if life.Err() != nil {
			return true, nil, life.Err()
		}
		if action.GetResource().Resource == "events" {
			return true, &v1.Event{}, nil
		}
		if patch, isPatch := action.(clienttesting.PatchActionImpl); isPatch {
			return s.patch(patch)
		}
		return react(action)
	})
	client.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		watcher, err := s.Watch(action.GetResource(), action.GetNamespace(),
			action.(clienttesting.WatchActionImpl).ListOptions)
		return true, watcher, err
	})
}

// patch answers with the object even if the patch, by removing its last finalizer, deleted it.
func (s store) patch(action clienttesting.PatchActionImpl) (bool, runtime.Object, error) {
	scratch := &patched{store: s}
	_, _, err := clienttesting.ObjectReaction(scratch)(action)
	if scratch.result != nil {
		return true, scratch.result, nil
	}
	return true, nil, err
}

type patched struct {
	store
	result runtime.Object
}

func (p *patched) Patch(
	resource schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.PatchOptions,
) error {
	err := p.Update(resource, object, namespace)
	if err == nil {
		p.result = object
	}
	return err
}

func (s store) Update(
	resource schema.GroupVersionResource, object runtime.Object, namespace string, _ ...metav1.UpdateOptions,
) error {
	after := metaOf(object)
	old, err := s.Get(resource, namespace, after.GetName())
	if err != nil {
		return err
	}
	if before := metaOf(old); before.GetUID() != after.GetUID() ||
		before.GetResourceVersion() != after.GetResourceVersion() {
		return apierrors.NewConflict(resource.GroupResource(), after.GetName(),
			errors.New("the object has been modified"))
	}
	if service, isService := object.(*v1.Service); isService {
		s.w.checkPublishedAddress(service)
	}
	if after.GetDeletionTimestamp() != nil && len(after.GetFinalizers()) == 0 {
		return s.ObjectTracker.Delete(resource, namespace, after.GetName())
	}
	after.SetResourceVersion(strconv.Itoa(s.w.next()))
	return s.ObjectTracker.Update(resource, object, namespace)
}

func (s store) Delete(resource schema.GroupVersionResource, namespace, name string, _ ...metav1.DeleteOptions) error {
	object, err := s.Get(resource, namespace, name)
	if err != nil || metaOf(object).GetDeletionTimestamp() != nil {
		return err
	}
	if node, isNode := object.(*v1.Node); isNode {
		s.w.checkNodeMayGo(node)
	}
	metaOf(object).SetDeletionTimestamp(new(metav1.Now()))
	return s.Update(resource, object, namespace)
}

func (s store) add(resource schema.GroupVersionResource, object runtime.Object) {
	fields := metaOf(object)
	if fields.GetUID() == "" {
		fields.SetUID(types.UID(s.w.newUID()))
	}
	fields.SetResourceVersion(strconv.Itoa(s.w.next()))
	fields.SetCreationTimestamp(metav1.Now())
	s.w.check(s.Create(resource, object, fields.GetNamespace()))
}

func metaOf(object runtime.Object) metav1.Object {
	fields, _ := meta.Accessor(object)
	return fields
}

// get returns a copy of an object, or nil.
func get[T runtime.Object](s store, resource schema.GroupVersionResource, namespace, name string) T {
	object, _ := s.Get(resource, namespace, name)
	typed, _ := object.(T)
	return typed
}

func (a *apiServer) service(name string) *v1.Service {
	return get[*v1.Service](a.core, servicesResource(), "default", name)
}

func (a *apiServer) node(name string) *v1.Node {
	return get[*v1.Node](a.core, nodesResource(), "", name)
}

func (a *apiServer) group() *v1alpha1.InstanceGroup {
	object := get[*unstructured.Unstructured](a.groups, v1alpha1.Resource(), "", groupName)
	if object == nil {
		return nil
	}
	group, err := v1alpha1.Decode(object)
	a.w.check(err)
	return group
}
