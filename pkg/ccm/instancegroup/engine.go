// Package instancegroup keeps the servers of each InstanceGroup: it observes, lets package
// plan decide, and applies the steps. No reconcile waits for the cloud.
package instancegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/moorline/moorline/pkg/apis/v1alpha1"
	"github.com/moorline/moorline/pkg/ccm/instancegroup/plan"
	"github.com/moorline/moorline/pkg/ccm/providerid"
	"github.com/moorline/moorline/pkg/config"
	"github.com/moorline/moorline/pkg/expectations"
	"github.com/moorline/moorline/pkg/openstack"
	"github.com/moorline/moorline/pkg/openstack/glance"
	"github.com/moorline/moorline/pkg/openstack/neutron"
	"github.com/moorline/moorline/pkg/openstack/nova"
	"github.com/moorline/moorline/pkg/ownership"
	"github.com/moorline/moorline/pkg/setting"
)

// Engine is the cloud's side of instance groups.
type Engine struct {
	cloud   *openstack.Client
	nova    *nova.Client
	neutron *neutron.Client
	glance  *glance.Client
	config  *config.Config
	cluster ownership.Cluster

	// serverGroupLock keeps groups that share a server group from each creating one.
	serverGroupLock sync.Mutex
	newServerGroups *expectations.Store[serverGroupKey]
}

type serverGroupKey struct{ name, policy string }

// NewEngine does no I/O.
func NewEngine(cloud *openstack.Client, cfg *config.Config, cluster ownership.Cluster) *Engine {
	return &Engine{
		cloud: cloud, nova: nova.New(cloud), neutron: neutron.New(cloud), glance: glance.New(cloud),
		config: cfg, cluster: cluster, newServerGroups: expectations.New[serverGroupKey](plan.ConfirmWithin),
	}
}

// List reads every group from the API server. Its error is NotFound if the CRD is not installed.
func List(ctx context.Context, client dynamic.Interface) ([]*v1alpha1.InstanceGroup, error) {
	list, err := client.Resource(v1alpha1.Resource()).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list instance groups: %w", err)
	}
	groups := make([]*v1alpha1.InstanceGroup, len(list.Items))
	for i := range list.Items {
		if groups[i], err = v1alpha1.Decode(&list.Items[i]); err != nil {
			return nil, err
		}
	}
	return groups, nil
}

// Plan is a dry run of the next reconcile of group, which is one of all. If the spec names
// something that the cloud lacks, it returns the plan beside the error.
func (e *Engine) Plan(
	ctx context.Context, group *v1alpha1.InstanceGroup, all []*v1alpha1.InstanceGroup, nodes []*corev1.Node,
) (plan.Plan, error) {
	next, err := e.decide(ctx, group, all, nodes)
	if err != nil {
		return next, err
	}
	_, err = e.resolve(ctx, group, next, nil)
	return next, err
}

func (e *Engine) decide(
	ctx context.Context, group *v1alpha1.InstanceGroup, all []*v1alpha1.InstanceGroup, nodes []*corev1.Node,
) (plan.Plan, error) {
	observed, err := e.observe(ctx, group)
	if err != nil {
		return plan.Plan{}, err
	}
	observed.Now = time.Now()
	for _, other := range all {
		if other.UID != group.UID {
			observed.OthersServerGroups = append(observed.OthersServerGroups, other.Status.ServerGroups...)
		}
	}
	servers := sets.New[string]()
	for _, server := range observed.Servers {
		servers.Insert(server.ID)
	}
	for _, node := range nodes {
		observed.Nodes = append(observed.Nodes, describeNode(node, group, servers))
	}
	return plan.Make(group, e.cluster, observed), nil
}

func describeNode(node *corev1.Node, group *v1alpha1.InstanceGroup, servers sets.Set[string]) plan.Node {
	n := plan.Node{Name: node.Name, ServerID: serverOf(node), ProviderID: node.Spec.ProviderID, Ready: isReady(node)}
	n.Replace, _ = setting.ParseBool(node.Annotations[v1alpha1.ReplaceAnnotation])
	n.NeedsUpdate = (n.ServerID == "" || servers.Has(n.ServerID)) && patchFor(node, group) != nil
	return n
}

// serverOf is empty until the Node has a provider ID. One that is not ours is kept whole, and matches no server.
func serverOf(node *corev1.Node) string {
	if id, err := providerid.Parse(node.Spec.ProviderID); err == nil {
		return id.Server
	}
	return node.Spec.ProviderID
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func clusterOf(ctx context.Context, client kubernetes.Interface, name string) (ownership.Cluster, error) {
	service, err := client.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err == nil && service.UID == "" {
		err = errors.New("it has no UID")
	}
	if err != nil {
		return ownership.Cluster{}, fmt.Errorf("read the Service default/kubernetes, which identifies the cluster: %w",
			err)
	}
	return ownership.Cluster{Name: name, ID: string(service.UID)}, nil
}
