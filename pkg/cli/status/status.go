// Package status describes Kubernetes objects with the cloud resources behind them, and
// writes nothing.
package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/cli/installation"
)

// Kind is a kind of Kubernetes object, as the command line spells it.
type Kind string

// The kinds that have cloud resources.
const (
	Service       Kind = "service"
	Claim         Kind = "pvc"
	Volume        Kind = "pv"
	Node          Kind = "node"
	InstanceGroup Kind = "instancegroup"
)

// Kinds lists them in the order in which they are shown.
func Kinds() []Kind { return []Kind{Service, Claim, Volume, Node, InstanceGroup} }

// ParseKind takes kubectl's spellings.
func ParseKind(text string) (Kind, error) {
	switch strings.TrimSuffix(strings.ToLower(text), "s") {
	case "service", "svc":
		return Service, nil
	case "pvc", "persistentvolumeclaim":
		return Claim, nil
	case "pv", "persistentvolume":
		return Volume, nil
	case "node", "no":
		return Node, nil
	case "instancegroup", "ig":
		return InstanceGroup, nil
	}
	return "", fmt.Errorf("unknown kind %q: write service, pvc, pv, node or instancegroup", text)
}

// Health is a verdict on a resource.
type Health string

// The verdicts. Waiting needs only time; Failing needs someone. Unknown is for what the plugin could not read.
const (
	Healthy Health = "ok"
	Waiting Health = "waiting"
	Unknown Health = "unknown"
	Failing Health = "failing"
)

func worse(a, b Health) Health {
	order := []Health{Healthy, Waiting, Unknown, Failing}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// Resource is a Kubernetes object or a cloud resource, with those that it stands on.
type Resource struct {
	Kind     string     `json:"kind"`
	Name     string     `json:"name,omitempty"`
	ID       string     `json:"id,omitempty"`
	Health   Health     `json:"health"`
	State    string     `json:"state,omitempty"`
	Children []Resource `json:"children,omitempty"`
}

// Object is a Kubernetes object, with the reasons why it is not healthy, the gravest first.
type Object struct {
	Resource
	Why []string `json:"why,omitempty"`
}

func (o *Object) because(health Health, format string, args ...any) {
	reason := fmt.Sprintf(format, args...)
	switch {
	case slices.Contains(o.Why, reason):
	case worse(o.Health, health) != o.Health:
		o.Why = slices.Insert(o.Why, 0, reason)
	default:
		o.Why = append(o.Why, reason)
	}
	o.Health = worse(o.Health, health)
}

func (o *Object) cannotSee(err error) {
	o.because(Unknown, "the plugin cannot read the cloud: %v", err)
}

// Report is what was asked for.
type Report struct {
	Objects []Object `json:"objects"`
}

// Healthy reports whether every object is.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r.Objects, func(o Object) bool { return o.Health != Healthy })
}

// Query chooses objects. An empty field means all.
type Query struct {
	Kind            Kind
	Namespace, Name string
}

func (q Query) wants(object metav1.Object) bool {
	return (q.Name == "" || q.Name == object.GetName()) &&
		(q.Namespace == "" || object.GetNamespace() == "" || q.Namespace == object.GetNamespace())
}

// inspector answers one query.
type inspector struct {
	*installation.Installation
	query Query

	// Each of these is read once, when it is first needed.
	storage func() (*storage, error)
	events  func() map[string][]v1.Event
	leader  func() (string, error)
}

// Run reports a cloud that cannot be read as a reason on each object, since that is often the
// very answer. Its error is for a cluster that cannot be read, or a name that it lacks.
func Run(ctx context.Context, s *installation.Installation, query Query) (Report, error) {
	i := inspector{Installation: s, query: query}
	i.storage = sync.OnceValues(func() (*storage, error) { return i.readStorage(ctx) })
	i.events = sync.OnceValue(func() map[string][]v1.Event { return i.readEvents(ctx) })
	i.leader = sync.OnceValues(func() (string, error) { return s.Leader(ctx) })
	readers := map[Kind]func(context.Context) ([]Object, error){
		Service: i.services, Claim: i.claims, Volume: i.persistentVolumes, Node: i.nodes, InstanceGroup: i.groups,
	}
	report := Report{Objects: []Object{}}
	for _, kind := range Kinds() {
		// A list of claims also shows the volumes that deleted claims have left.
		released := kind == Volume && query.Kind == Claim && query.Name == ""
		if query.Kind != "" && query.Kind != kind && !released {
			continue
		}
		objects, err := readers[kind](ctx)
		if err != nil {
			return Report{}, err
		}
		report.Objects = append(report.Objects, objects...)
	}
	switch {
	case query.Name == "" || len(report.Objects) > 0:
		return report, nil
	case query.Kind == Service || query.Kind == Claim:
		return Report{}, fmt.Errorf("no %s %q in namespace %s", query.Kind, query.Name, query.Namespace)
	}
	return Report{}, fmt.Errorf("no %s %q", query.Kind, query.Name)
}

// Client ignores the namespace for a kind that has none.
func (k Kind) Client(kube *installation.Kube, namespace string) dynamic.ResourceInterface {
	resource := map[Kind]schema.GroupVersionResource{
		Service:       v1.SchemeGroupVersion.WithResource("services"),
		Claim:         v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		Volume:        v1.SchemeGroupVersion.WithResource("persistentvolumes"),
		Node:          v1.SchemeGroupVersion.WithResource("nodes"),
		InstanceGroup: v1alpha1.Resource(),
	}[k]
	if k != Service && k != Claim {
		namespace = ""
	}
	return kube.Dynamic.Resource(resource).Namespace(namespace)
}

// Names lists objects for shell completion, where an error has nowhere to go.
func Names(ctx context.Context, kube *installation.Kube, kind Kind, namespace string) []string {
	list, err := kind.Client(kube, namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	var names []string
	for _, item := range list.Items {
		names = append(names, item.GetName())
	}
	return names
}

func newObject(kind string, object metav1.Object) Object {
	name := strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
	return Object{Resource: Resource{Kind: kind, Name: name, Health: Healthy}}
}
