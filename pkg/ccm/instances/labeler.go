package instances

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/moorline/moorline/pkg/ccm/servercache"
	"github.com/moorline/moorline/pkg/label"
	"github.com/moorline/moorline/pkg/openstack"
)

// HostIDLabel holds Nova's host ID, which two servers of a project share exactly when they
// run on the same hypervisor.
const HostIDLabel = "moorline.io/host-id"

// The record of where a Node's server was seen. The server's ID is recorded only on a Node
// that has no provider ID.
const (
	projectAnnotation  = "moorline.io/project-id"
	regionAnnotation   = "moorline.io/region"
	serverIDAnnotation = "moorline.io/server-id"
)

const labelPeriod = time.Minute

// RunLabeler keeps the host ID label and the record of project and region current on every
// initialised Node until ctx ends. The framework sets labels only once, and servers migrate.
func (i *Instances) RunLabeler(ctx context.Context, client kubernetes.Interface, informer coreinformers.NodeInformer) {
	logger := klog.FromContext(ctx)
	queue := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Name: "node-labels"})
	context.AfterFunc(ctx, queue.ShutDown)
	// Kubelets update their Nodes all the time. Only a Node that has just joined cannot wait.
	enqueueNew := func(object any) {
		if node, ok := object.(*v1.Node); ok && !Joining(node) && !hasRecord(node) {
			queue.Add(node.Name)
		}
	}
	if !cache.WaitForCacheSync(ctx.Done(), informer.Informer().HasSynced) {
		return
	}
	handler, err := informer.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueueNew,
		UpdateFunc: func(_, object any) { enqueueNew(object) },
	})
	if err != nil {
		logger.Error(err, "Cannot watch Nodes")
		return
	}
	//nolint:errcheck // It fails only for another informer's handler.
	defer informer.Informer().RemoveEventHandler(handler)
	go wait.UntilWithContext(ctx, func(context.Context) {
		for _, node := range i.allNodes() {
			queue.Add(node.Name)
		}
	}, labelPeriod)

	var loggedAt time.Time
	for name, stop := queue.Get(); !stop; name, stop = queue.Get() {
		// The next period retries. An outage fails every Node, so only one is logged.
		if err := i.relabel(ctx, client, name); err != nil && ctx.Err() == nil &&
			time.Since(loggedAt) > labelPeriod/2 {
			logger.Error(err, "Cannot update a Node's labels", "node", name)
			loggedAt = time.Now()
		}
		queue.Done(name)
	}
}

func (i *Instances) relabel(ctx context.Context, client kubernetes.Interface, name string) error {
	node, err := i.nodes.Get(name)
	if err != nil || Joining(node) {
		return nil //nolint:nilerr // A lister fails only for a Node that has been deleted.
	}
	if hasRecord(node) && i.servers.ListsFail() {
		return nil // Following a migration is not worth a request for each Node every minute.
	}
	login, err := i.client.Identity(ctx)
	if err != nil {
		return err
	}
	match, err := i.servers.Find(ctx, node, refreshAge)
	if errors.Is(err, servercache.ErrNoServer) || errors.Is(err, servercache.ErrElsewhere) ||
		errors.Is(err, servercache.ErrAmbiguous) || errors.Is(err, servercache.ErrPending) {
		return nil
	}
	if err != nil {
		return err
	}
	change := i.changeFor(ctx, node, match, login)
	if len(change.Labels)+len(change.Annotations) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]metadataPatch{"metadata": change})
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("patching the Node: %w", err)
	}
	return nil
}

// metadataPatch is a JSON merge patch, in which nil removes a key. The UID keeps it from
// landing on a new Node of the same name.
type metadataPatch struct {
	UID         types.UID          `json:"uid,omitempty"`
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

func (i *Instances) changeFor(
	ctx context.Context, node *v1.Node, match servercache.Match, login openstack.Identity,
) metadataPatch {
	labels := map[string]string{HostIDLabel: label.Sanitize(match.HostID)}
	if node.Labels[v1.LabelInstanceTypeStable] == "" && node.Labels[v1.LabelInstanceType] == "" {
		instanceType := i.instanceType(ctx, match.Server)
		labels[v1.LabelInstanceTypeStable], labels[v1.LabelInstanceType] = instanceType, instanceType
	}
	record := map[string]string{}
	if !match.ByName {
		record[projectAnnotation], record[regionAnnotation] = login.ProjectID, login.Region
		if node.Spec.ProviderID == "" {
			record[serverIDAnnotation] = match.ID
		}
	}
	return metadataPatch{
		UID: node.UID, Labels: differences(node.Labels, labels), Annotations: differences(node.Annotations, record),
	}
}

// differences treats an empty wanted value as a key that should be absent.
func differences(have, want map[string]string) map[string]*string {
	changes := map[string]*string{}
	for key, value := range want {
		switch value {
		case have[key]:
		case "":
			changes[key] = nil
		default:
			changes[key] = &value
		}
	}
	return changes
}
