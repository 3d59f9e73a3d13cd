package simulation

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/tests/framework/fakekube"
)

const clusterID = "c1c1c1c1-0000-4000-8000-000000000000"

func servicesResource() schema.GroupVersionResource {
	return v1.SchemeGroupVersion.WithResource("services")
}

func nodesResource() schema.GroupVersionResource { return v1.SchemeGroupVersion.WithResource("nodes") }

// apiServer holds the cluster's objects. Its callers hold the world's lock.
type apiServer struct {
	w            *world
	core, groups store
}

type store struct {
	*fakekube.Store
	w *world
}

func newAPIServer(w *world) *apiServer {
	a := &apiServer{
		w:      w,
		core:   store{fakekube.NewStore(fake.NewSimpleClientset().Tracker()), w},
		groups: store{fakekube.NewStore(newDynamicClient().Tracker()), w},
	}
	a.core.OnUpdate = func(object runtime.Object) {
		switch object := object.(type) {
		case *v1.Service:
			w.checkPublishedAddress(object)
		case *v1.Pod:
			w.checkGate(object)
		}
	}
	a.core.OnDelete = func(object runtime.Object) {
		if node, isNode := object.(*v1.Node); isNode {
			w.checkNodeMayGo(node)
		}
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
	a.core.Serve(life, &a.w.mu, &typed.Fake)
	a.groups.Serve(life, &a.w.mu, &dynamic.Fake)
	return typed, dynamic
}

func (s store) add(resource schema.GroupVersionResource, object runtime.Object) {
	fields := fakekube.Meta(object)
	if fields.GetUID() == "" {
		fields.SetUID(types.UID(s.w.newUID()))
	}
	s.w.check(s.Create(resource, object, fields.GetNamespace()))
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
