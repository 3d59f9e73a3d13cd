package gc

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/cli/installation"
	"github.com/moorline/moorline/pkg/ownership"
)

// owners is what the cluster has. It is empty when the cluster is gone.
type owners struct {
	services []*v1.Service
	// uids are those of the Services and InstanceGroups.
	uids         sets.Set[string]
	serverGroups sets.Set[string]
	// nodes gives the Node of a server, by the server's ID or, with no provider ID, its name.
	nodes map[string]string
	// storage holds the IDs of volumes, snapshots and backups.
	storage sets.Set[string]
	// mentionedBy gives a Service that mentions an ID or an address.
	mentionedBy map[string]string
}

func readOwners(ctx context.Context, kube *installation.Kube) (owners, error) {
	o := owners{
		uids: sets.New[string](), serverGroups: sets.New[string](), storage: sets.New[string](),
		nodes: map[string]string{}, mentionedBy: map[string]string{},
	}
	if kube == nil {
		return o, nil
	}
	var err error
	if o.services, err = kube.Services(ctx); err != nil {
		return o, err
	}
	for _, service := range o.services {
		o.uids.Insert(string(service.UID))
		for _, word := range mentions(service) {
			o.mentionedBy[word] = service.Namespace + "/" + service.Name
		}
	}
	groups, err := kube.Groups(ctx)
	if err != nil {
		return o, err
	}
	for _, group := range groups {
		o.uids.Insert(string(group.UID))
		o.serverGroups.Insert(group.Status.ServerGroups...)
	}
	nodes, err := kube.Nodes(ctx)
	if err != nil {
		return o, err
	}
	for _, node := range nodes {
		if id, err := providerid.Parse(node.Spec.ProviderID); err == nil {
			o.nodes[id.Server] = node.Name
		} else {
			o.nodes[node.Name] = node.Name
		}
	}
	return o, o.readStorage(ctx, kube)
}

// mentions reads every annotation, so that one which this release does not know protects too.
func mentions(service *v1.Service) []string {
	texts := append([]string{service.Spec.LoadBalancerIP}, service.Spec.ExternalIPs...)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		texts = append(texts, ingress.IP)
	}
	for _, text := range service.Annotations {
		texts = append(texts, text)
	}
	return strings.FieldsFunc(strings.ToLower(strings.Join(texts, " ")), func(r rune) bool {
		return !strings.ContainsRune("0123456789abcdefghijklmnopqrstuvwxyz.:-", r)
	})
}

func (o owners) readStorage(ctx context.Context, kube *installation.Kube) error {
	volumes, err := kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, volume := range volumes.Items {
		o.storage.Insert(installation.CinderID(&volume))
	}
	resource := schema.GroupVersionResource{
		Group: "snapshot.storage.k8s.io", Version: "v1", Resource: "volumesnapshotcontents",
	}
	contents, err := kube.Dynamic.Resource(resource).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, content := range contents.Items {
		taken, _, _ := unstructured.NestedString(content.Object, "status", "snapshotHandle")
		imported, _, _ := unstructured.NestedString(content.Object, "spec", "source", "snapshotHandle")
		o.storage.Insert(taken, imported)
	}
	return nil
}

// naming says which Service names one of the IDs or addresses, or is "" if none does.
func (o owners) naming(words ...string) string {
	for _, word := range words {
		if service, named := o.mentionedBy[word]; named {
			return "named by Service " + service
		}
	}
	return ""
}

// successor says that a Service has taken the owner's name, as after a restore, or is "".
func (o owners) successor(owner ownership.Owner) string {
	if slices.ContainsFunc(o.services,
		func(s *v1.Service) bool { return s.Namespace == owner.Namespace && s.Name == owner.Name }) {
		return "a new Service " + owner.String() + " may adopt it"
	}
	return ""
}

// usingPorts says which Service has a node port in the range, or is "".
func (o owners) usingPorts(from, to int) string {
	within := func(port int32) bool { return port != 0 && from <= int(port) && int(port) <= to }
	for _, s := range o.services {
		if within(s.Spec.HealthCheckNodePort) ||
			slices.ContainsFunc(s.Spec.Ports, func(p v1.ServicePort) bool { return within(p.NodePort) }) {
			return "Service " + s.Namespace + "/" + s.Name + " uses its port"
		}
	}
	return ""
}
